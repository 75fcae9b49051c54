"""How a ``FormLogin`` finds and sends its form."""

from urllib.parse import parse_qsl

import pytest
from scrapy import Request
from scrapy.http import HtmlResponse, TextResponse

from scrapy_visitstate import FormLogin
from scrapy_visitstate.exceptions import ConfigurationError
from scrapy_visitstate.features.logins.login import LoginFailed
from scrapy_visitstate.features.logins.signs import Sign, Signs

URL = "https://a.test/in/?next=/"
FIELDS = {"user": "ann", "pin": "sésame"}
INPUTS = '<input name="user"><input type="password" name="pin">'


def form(more="", attributes='method="post"'):
    return f"<form {attributes}>{INPUTS}{more}</form>"


def send(body, fields=FIELDS):
    login = FormLogin(URL, fields, "#me", meta={"cookiejar": 1})
    request = login.request
    return request.callback(HtmlResponse(URL, body=body.encode(), request=request))


def values(request):
    return parse_qsl(request.body.decode(), keep_blank_values=True)


def test_it_sends_what_a_browser_would():
    more = """
        <input type="hidden" name="csrf" value="a+b\\"><input type="hidden" name="force">
        <input type="checkbox" name="stay"><input type="checkbox" name="terms" checked>
        <input name="off" value="1" disabled><select name="lang"><option>en<option>de</select>
        <button type="button" name="show">Show</button><button name="go" value="in">Go</button>
        <input type="submit" name="cancel" value="No">
    """
    request = send(form(more))
    assert (request.method, request.url, request.meta) == ("POST", URL, {"cookiejar": 1})
    own = {"csrf": "a+b\\", "force": "", "terms": "on", "lang": "en", "go": "in"}
    assert sorted(values(request)) == sorted((own | FIELDS).items())


def test_a_field_may_choose_the_button():
    buttons = '<button name="a">A</button><button name="b" value="1" formaction="/b">B</button>'
    request = send(form(buttons), FIELDS | {"b": "1"})
    assert (request.url, dict(values(request))) == ("https://a.test/b", FIELDS | {"b": "1"})


def test_the_values_have_the_encoding_of_the_page():
    assert b"s%C3%A9same" in send(form()).body
    assert b"s%E9same" in send(f'<meta charset="latin-1">{form()}').body


@pytest.mark.parametrize(
    "other",
    [
        '<form action="/search"><input name="q"></form>',
        form('<input name="email">', 'method="post" action="/new"'),
        form('<input type="password" name="again">', 'method="post" action="/new"'),
        form("<button>Sign up</button>", 'method="post" action="/new"'),
    ],
)
def test_it_finds_its_form_among_others(other):
    own = form(attributes='method="POST" action=" //sso.test/go "')
    assert send(other + own).url == send(own + other).url == "https://sso.test/go"


def test_there_is_no_step_left_if_it_is_logged_in_already():
    assert send('<b id="me">Ann</b>') is None


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("<p>Loading", "has no form"),
        (form().replace("user", "name"), "no form with 'user'; .* asks for 'name', 'pin'"),
        (form(attributes=""), "is not posted"),
        (form(attributes='method="post" action="http://a.test/"'), "unencrypted"),
        (form() + '<b id="me">', "before the login"),
    ],
)
def test_a_form_that_it_cannot_use(body, cause):
    with pytest.raises(LoginFailed, match=cause) as raised:
        send(body)
    assert URL in str(raised.value)
    assert FIELDS["pin"] not in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("a.test/in", FIELDS, "#me"), "url must begin"),
        ((URL, {}, "#me"), "fields must be"),
        ((URL, {"pin": None}, "#me"), "'pin' must be a str, not NoneType"),
        ((URL, FIELDS, "a[href"), "must be a CSS or XPath selector"),
        ((URL, FIELDS, "//a["), "must be a CSS or XPath selector"),
        ((URL, FIELDS, None), "must be a CSS or XPath selector"),
        ((URL, FIELDS, "body"), "matches a blank page"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ConfigurationError, match=cause):
        FormLogin(*arguments)


@pytest.mark.parametrize("selector", ["a#me", "//a[text()='Ann']"])
def test_the_selector(selector):
    login = FormLogin(URL, FIELDS, selector)
    assert not login.is_logged_out(HtmlResponse(URL, body=b'<a id="me">Ann</a>'))
    assert login.is_logged_out(HtmlResponse(URL, body=b"<a>Log in</a>"))
    assert login.is_logged_out(TextResponse(URL, body=b'{"me": 1}'))
    assert FIELDS["pin"] not in repr(login)


@pytest.mark.parametrize(
    ("form_url", "target", "sign"),
    [
        ("/in/?next=/", "/in/?next=/orders", Sign.PLAIN),
        ("/wiki?do=login", "/wiki?id=start&do=login", Sign.PLAIN),
        ("/wiki?do=login", "/wiki?id=start", Sign.DETOUR),
        ("/wiki", "/wiki?id=start", Sign.DETOUR),
    ],
)
def test_which_redirects_lead_to_the_form(form_url, target, sign):
    login = FormLogin(f"https://a.test{form_url}", FIELDS, "#me")
    signs, request = Signs(login), Request("https://a.test/page")
    page = HtmlResponse(login.request.url, body=form().encode(), request=login.request)
    signs.learn(login.request, page, is_last=False)
    signs.page_passed("https://a.test/wiki?id=other")
    response = HtmlResponse(request.url, status=302, headers={"Location": target})
    assert signs.of(request, response) is sign
