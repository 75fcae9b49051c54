import gzip
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from scrapy_visitstate.seeds import BadLine, Seed, SeedFileError, read_seeds, seed_url
from scrapy_visitstate.seeds.lines import MAX_LINE_LENGTH
from tests.support.memory import peak_memory

A, B = "https://a.example/", "https://b.example/"


@pytest.fixture
def read(tmp_path):
    """Read the given content, as a list with a URL for each seed and a BadLine for the rest."""

    def read(content, **options):
        path = tmp_path / "seeds"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [e.url if isinstance(e, Seed) else e for e in read_seeds(path, **options)]

    return read


class TestSeedUrl:
    @pytest.mark.parametrize(
        ("text", "url"),
        [
            ("a.example", A),
            ("a.example:8443/x", "https://a.example:8443/x"),
            ("a.example?q=1", "https://a.example/?q=1"),
            ("HTTP://A.EXAMPLE/Path?Q=X#Top", "http://a.example/Path?Q=X#Top"),
            ("http://User:Secret@a.example", "http://User:Secret@a.example/"),
            ("a.example/?next=http://b.example/", "https://a.example/?next=http://b.example/"),
            ("http://intranet", "http://intranet/"),
            ("localhost:8000", "https://localhost:8000/"),
            ("192.0.2.1", "https://192.0.2.1/"),
            ("[2001:DB8::1]:81", "https://[2001:db8::1]:81/"),
            ("BÜCHER.example", "https://bücher.example/"),
            ("\xa0 a.example\u200b\t", A),
            ('"a.example"', A),
            ("<https://a.example/>", A),
            ("\u201ca.example\u201d", A),
            ("a.example  # the main site", A),
        ],
    )
    def test_accepted(self, text, url):
        assert seed_url(text) == url

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            ("", "no URL"),
            ("word", "not a URL or a domain"),
            ("v1.x2", "not a URL or a domain"),
            ("someone@a.example", "not a URL or a domain"),
            ("mailto:someone@a.example", "not a URL or a domain"),
            ("http:/a.example", "not a URL or a domain"),
            ("ftp://a.example/", "scheme is ftp"),
            ("file:///etc/hosts", "scheme is file"),
            ("a.example b.example", "space"),
            ("a.example/\x1b[0m", "U\\+001B"),
            ("https://", "host name"),
            ("/relative/path", "host name"),
            ("a..example", "host name"),
            ("*.a.example", "host name"),
            ("3.14", "host name"),
            ("192.0.2.256", "host name"),
            ("http://[nonsense]/", "host name"),
            ("x" * 64 + ".example", "host name"),
            ("x." * 130 + "example", "host name"),
            ("http://user:pa[ss@a.example/", "password"),
            ("a.example:0", "port"),
            ("a.example:65536", "port"),
            ("a.example:http", "port"),
        ],
    )
    def test_refused(self, text, cause):
        with pytest.raises(ValueError, match=cause):
            seed_url(text)


class TestEncodings:
    @pytest.mark.parametrize("compress", [bytes, gzip.compress])
    @pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_same_seeds(self, read, encoding, line_end, compress):
        text = line_end.join(["a.example/café", "", "b.example"])
        assert read(compress(text.encode(encoding))) == [A + "café", B]

    def test_legacy_encoding_costs_only_the_urls_that_need_it(self, read):
        table = "name,url\nCafé,a.example\nThé,b.example/thé\n".encode("cp1252")
        first, second = read(table)
        assert (first, second.line) == (A, 3)
        assert "save the file as UTF-8" in second.cause

    @pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
    def test_wide_text_with_no_mark_is_refused(self, read, encoding):
        with pytest.raises(SeedFileError, match="not text in UTF-8"):
            read("a.example\nb.example".encode(encoding))

    def test_cut_off_character_spoils_only_its_line(self, read):
        first, second = read("a.example\nb.example/x".encode("utf-16")[:-1])
        assert (first, second.line) == (A, 2)

    def test_standard_input(self):
        program = (
            "import sys; from scrapy_visitstate.seeds import read_seeds\n"
            "print(*[seed.url for seed in read_seeds('-')], sys.stdin.closed)"
        )
        content = gzip.compress("a.example\r\nb.example".encode("utf-16"))
        output = subprocess.check_output([sys.executable, "-c", program], input=content)
        assert output.decode().split() == [A, B, "False"]


class TestPlainLists:
    @pytest.mark.parametrize("content", ["", "\n\n", "# nothing yet\n", "url\n", "rank,url\n"])
    def test_no_entries(self, read, content):
        assert read(content) == []

    @pytest.mark.parametrize(
        "urls",
        [
            [A + "@52.5,13.4,12z"],
            [A + "1,2", B + "3,4"],
            [A + "x;session=1", B + "y;session=2"],
            [A + "?sites=c.example,d.example", B + "?sites=e.example,f.example"],
            [A, B + "x,y", B + "a|b"],
        ],
    )
    @pytest.mark.parametrize("top", ["", "URL\n", "My sites, by hand\nurl\n"])
    def test_delimiters_inside_urls_are_kept(self, read, top, urls):
        assert read(top + "\n".join(urls)) == urls

    def test_one_line_like_a_table_row_does_not_cut_the_others(self, read):
        *urls, bad = read(f"{A}\n{B}\n{A}x,y\nc.example,oops")
        assert (urls, bad.line) == ([A, B, A + "x,y"], 4)

    def test_bad_lines_are_reported_and_the_others_go_on(self, tmp_path):
        path = tmp_path / "seeds.txt"
        path.write_text("oops\n# comment\na.example\n\nftp://c.example\nb.example\n")
        assert list(read_seeds(path)) == [
            BadLine(1, "not a URL or a domain", "oops"),
            Seed(3, A),
            BadLine(5, "the scheme is ftp, not http or https", "ftp://c.example"),
            Seed(6, B),
        ]

    def test_line_length_limit(self, read):
        longest = A.ljust(MAX_LINE_LENGTH, "x")
        first, *bad, last = read(f"{longest}\r\n{longest}x\r\n{longest * 5}\r\n{B}")
        assert (first, last) == (longest, B)
        assert [(entry.line, entry.cause) for entry in bad] == [
            (2, "longer than 16384 characters"),
            (3, "longer than 16384 characters"),
        ]

    def test_report_is_short_and_safe_to_print(self, read):
        (bad,) = read("\x1b[2J" + "x" * 1000)
        assert str(bad).startswith("line 1: ")
        assert str(bad).isprintable()
        assert len(str(bad)) < 200


class TestTables:
    @pytest.mark.parametrize("delimiter", [",", ";", "\t", "|", ", "])
    @pytest.mark.parametrize(
        "content",
        [
            "1,a.example\n2,b.example",
            "#N/A,a.example\n#DIV/0!,b.example",
            "a.example,1\nb.example,2",
            "rank,domain\n1,a.example\n2,b.example",
            f"URL,visits\n{A},10\n{B},20",
            f"Webseite,Besuche\n{A},10\n{B},20",
            f"url,note\n{A}\n{B},fine",
            f"{A},,\n{B},,",
            f"{A},The first\n{B},The second",
            "Top sites,,\nMay 2020,,\n,,\nrank,site,score\n1,a.example,0.5\n,,\n2,b.example,0.25",
            '"rank","url"\n"1","a.example"\n"2","b.example"',
            f"domain,url\nc.example,{A}\nd.example,{B}",
            f"Shop.example,{A}\nMail.example,{B}",
            "contact,web\nx@c.example,a.example\ny@d.example,b.example",
            "rank,url\n1,a.example\n\ufeffrank,url\n2,b.example",
            "# a long licence\n" * 500 + "rank,url\n1,a.example\n# 2,c.example\n3,b.example",
        ],
        ids=lambda content: content[:24],
    )
    def test_url_column_is_found(self, read, content, delimiter):
        assert read(content.replace(",", delimiter)) == [A, B]

    def test_quoted_cells_hold_delimiters_and_line_ends(self, read):
        content = f'note,url\n"one, ""two""\n\n# three","{A}x,y"\nfour,{B}\nfive,oops'
        *urls, bad = read(content)
        assert (urls, bad.line) == ([A + "x,y", B], 6)

    def test_decimal_commas_between_semicolons(self, read):
        assert read(f"url;share\n{A}x,y;0,5\n{B};0,25") == [A + "x,y", B]

    def test_stray_quote_spoils_only_its_line(self, read):
        bad, *urls = read(f'name,url\n"open,c.example\nfine,{A}\n"quoted",{B}')
        assert (bad.line, urls) == (2, [A, B])

    def test_url_cut_by_its_own_comma_is_reported(self, read):
        bad, url = read(f"rank,url\n1,{A}x,y\n2,{B}")
        assert (bad.line, url) == (2, B)
        assert "more cells than the header" in bad.cause

    def test_missing_url_is_reported(self, read):
        assert read("rank,url\n1,\n2,a.example\n3") == [
            BadLine(2, "no URL", "1,"),
            A,
            BadLine(4, "no URL", "3"),
        ]

    def test_bad_first_row_is_not_taken_for_a_header(self, read):
        assert read("1,oops\n2,a.example") == [BadLine(1, "not a URL or a domain", "1,oops"), A]

    def test_two_url_columns_need_a_choice(self, read):
        content = f"from,to\n{A},{B}"
        with pytest.raises(SeedFileError, match="columns 1 and 2 hold URLs"):
            read(content)
        assert read(content, column="TO") == [B]
        assert read(content, column="1") == read(content, column=1) == [A]
        with pytest.raises(SeedFileError, match="no column 'via'"):
            read(content, column="via")

    def test_column_settles_a_table_that_could_be_a_list(self, read):
        assert read(f"{A},1\n{B},2", column="1") == [A, B]


class TestUnreadableFiles:
    def test_missing(self, tmp_path):
        with pytest.raises(SeedFileError, match=r"absent\.txt: No such file"):
            list(read_seeds(tmp_path / "absent.txt"))

    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            (b"PK\x03\x04\x14\x00", "spreadsheet; save it as text or CSV"),
            (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "not text"),
            (gzip.compress(b"a.example\n" * 1000)[:-12], "cut off"),
        ],
        ids=["xlsx", "png", "gzip"],
    )
    def test_cause_is_named(self, read, content, cause):
        with pytest.raises(SeedFileError, match=cause):
            read(content)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("piece", "count", "entries"),
    [(f"1,{A}{'x' * 200}\n", 20_000, 20_000), ("x" * 1000, 5000, 1)],
    ids=["many lines", "one endless line"],
)
def test_memory_is_bounded(tmp_path, piece, count, entries):
    path = tmp_path / "seeds.gz"
    path.write_bytes(gzip.compress(piece.encode() * count))

    def read_all():
        assert sum(1 for _ in read_seeds(path)) == entries

    assert peak_memory(read_all) < len(piece) * count / 4


PIECES = [A, "b.example", "url", "1", "é", *',;\t|"#:/[]@ \n\r\0']


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
def test_any_text_gives_clean_urls_or_a_report(read, content):
    # Alone, it may pass for a header. Once 200 lines have settled the layout, each line counts.
    among_urls = read(f"{A}\n" * 200 + f"{content}\n{B}")
    assert (among_urls[:200], among_urls[-1:]) == ([A] * 200, [B])
    # A line of only punctuation may be an empty row.
    lines = [line for line in content.splitlines() if not line.lstrip().startswith("#")]
    least = sum(any(map(str.isalnum, line)) for line in lines)
    assert least <= len(among_urls) - 201 <= len(lines)
    try:
        alone = read(content)
    except SeedFileError:
        alone = []
    for entry in among_urls[200:] + alone:
        assert isinstance(entry, BadLine) or seed_url(entry) == entry


def test_scrapy_is_not_imported():
    program = "import sys, scrapy_visitstate.seeds; print('scrapy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
