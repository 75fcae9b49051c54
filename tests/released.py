"""What the user docs show of version 0.2.0. Add to it with each release, and take nothing away.

Names are separated by spaces. In a signature, a default of ``...`` is any default.
"""

MODULES = {
    "": (
        "Addon CrawlSpider DownloaderMiddleware Login Scheduler Scope Task TaskSpider get_frontier "
        "exceptions revisits seeds signals spam"
    ),
    ".revisits": "AdaptiveInterval BalancedInterval FixedInterval History",
    ".seeds": "BadLine Seed SeedFileError read_seeds seed_url",
    ".signals": "visit_state_broken visit_state_mended visit_state_purged task_finished",
    ".spam": "WeightedTerms",
}

#: The classes in ``exceptions``, by their bases.
EXCEPTIONS = {
    "builtins.ValueError": "ConfigurationError",
    "builtins.RuntimeError": "FrontierClosed",
    "scrapy.exceptions.IgnoreRequest": "RequestRefused",
    "scrapy_visitstate.exceptions.RequestRefused": (
        "HostPurged HostFrozen HostBlocked BudgetExhausted ForbiddenByRobots RobotsUnreachable "
        "MalformedURL CrawlerTrap LoggedOut RequestUnstorable"
    ),
}

SIGNATURES = {
    "Login": "def(host, request, is_logged_out=None)",
    "Task": (
        "def(url, *, id='', depth=None, scope='internal', max_pages=None, expires_after=None, "
        "max_page_size=None, max_download_time=None, head_only=False, obey_robots=None, "
        "skip_extensions=..., content_seen=False, use_cache=False, refetch_before=None, "
        "keep_source=None, meta=..., link_classifiers=..., link_filters=..., "
        "page_classifiers=..., page_filters=...)"
    ),
    "Task.stop": "def(self, reason='stopped')",
    "TaskSpider.tasks": "def(self)",
    "TaskSpider.parse_page": "def(self, response, task)",
    "TaskSpider.page_failed": "def(self, failure, task)",
    "TaskSpider.task_finished": "def(self, report)",
    "TaskSpider.add_task": "def(self, task)",
    "TaskSpider.get_task": "def(self, task_id)",
    "get_frontier": "def(crawler)",
    "revisits.AdaptiveInterval": "def()",
    "revisits.AdaptiveInterval.next_interval": "def(self, history)",
    "revisits.BalancedInterval": "def()",
    "revisits.FixedInterval": "def()",
    "revisits.FixedInterval.next_interval": "def(self, history)",
    "seeds.read_seeds": "def(path, *, column=None)",
    "seeds.seed_url": "def(text)",
    "spam.WeightedTerms.from_crawler": "def(crawler)",
    "spam.WeightedTerms.score": "def(self, host, terms, total)",
}

#: The methods of what ``get_frontier`` returns.
HANDLE = {
    "freeze unfreeze wake activate deactivate purge revive queues peek": "async def(host)",
    "snooze set_delay": "async def(host, seconds)",
    "set_concurrency": "async def(host, concurrency)",
    "set_total_concurrency": "async def(concurrency)",
    "count": "async def(host=None, *, in_memory=False)",
    "in_process": "async def(host=None)",
    "iterate": "async for(host, *, in_memory=False)",
    "delete set_aside": "async def(predicate, host=None)",
    "restore": "async def(predicate=None, host=None)",
    "forget why revisit": "async def(url)",
    "prioritize": "async def(url, priority)",
    "refused": "def(response)",
    "retry": (
        "async def(host=None, *, status=None, outcome=None, match=None, task=None, since=None, "
        "until=None, dry_run=False)"
    ),
    "revisit_within": "async def(url, seconds=0)",
    "wait_for_room": "async def(queued=1000)",
    "follow": "def(response, urls=None, callback=None, *, css=None, xpath=None, **arguments)",
}

QUEUE = (
    "origin host state waits_for due_in reason broken queued in_memory set_aside revisits "
    "in_process last_queued last_dequeued responses failures address delay concurrency pages rate"
)
EXPLANATION = "url status detail position waits_for due_in failures queue revisit"
REVISIT = "interval due_in since_visit since_change visits changes fetches_per_day"
COUNTERS = "checked filtered queued met_before downloaded cache_hits failed cancelled"
RESULT = "url depth parent status attributes outcome error"
LINK = "task url depth parent text tag nofollow attributes"
PAGE = "task url depth parent response attributes"
ATTRIBUTES = {
    "Task": (
        f"{COUNTERS} arrived_at started_at ended_at finished stopped stop_reason open_urls results"
    ),
    # Stored requests name these.
    "revisits.History": "url interval revisits changed",
    "seeds.BadLine": "line cause text",
    "seeds.Seed": "line url",
}

STATES = "inactive ready busy snoozed empty frozen discarded purged"
ENDINGS = (
    "fetched replaced given_up ignored forbidden robots_unreachable purged malformed blocked "
    "over_budget frozen deleted set_aside lost"
)
SCOPES = {name.upper(): name for name in ("internal", "subdirectories", "external", "all")}
PICKLED_SCOPES = (
    b"\x80\x04\x95r\x00\x00\x00\x00\x00\x00\x00]\x94(\x8c\x1dscrapy_visitstate.tasks.scope\x94"
    b"\x8c\x05Scope\x94\x93\x94\x8c\x08internal\x94\x85\x94R\x94h\x03\x8c\x0esubdirectories\x94"
    b"\x85\x94R\x94h\x03\x8c\x08external\x94\x85\x94R\x94h\x03\x8c\x03all\x94\x85\x94R\x94e."
)

#: Without ``VISITSTATE_``.
SETTINGS = {
    "HOST_REST": 0,
    "REST_FACTOR": 0,
    "OBEY_CRAWL_DELAY": True,
    "MAX_REST": 60,
    "IP_CONCURRENCY": None,
    "IP_REST": 0,
    "IP_ENABLED": True,
    "DNS_TTL": 3600,
    "HOSTS": {},
    "IPS": {},
    "FAILURES": {},
    "MAX_RETRY_WAIT": 300,
    "PATIENCE": 600,
    "ROBOTS_TTL": 86400,
    "ROBOTS_UNREACHABLE": "refuse",
    "MEMORY_MB": 128,
    "KEEPALIVE_TIME": 0,
    "MAX_IDLE_CONNECTIONS": None,
    "MAX_ACTIVE_HOSTS": 0,
    "ACTIVE_SHARE": 100,
    "MAX_PAGES_PER_HOST": 0,
    "MAX_PAGES_PER_DOMAIN": 0,
    "BLOCKED_HOSTS": [],
    "BLOCKED_IPS": [],
    "COOKIES_PERSIST": None,
    "COOKIES_MAX_BYTES": 0,
    "SPAM_DETECTOR": None,
    "SPAM_TERMS": None,
    "SPAM_PAGES": 20,
    "SPAM_THRESHOLD": 0.05,
    "REVISIT_PATTERNS": {},
    "REVISIT_INTERVAL": 86400,
    "REVISIT_MIN": 3600,
    "REVISIT_MAX": 2419200,
    "REVISIT_POLICY": None,
    "REVISIT_BUDGET": 0,
    "REVISIT_FOREVER": False,
    "REVISIT_SELECTOR": None,
    "REVISIT_CONTENT": None,
    "STORE": None,
    "CRAWL": None,
    "CLAIM_TIME": 30,
    "ALLOW_PICKLE": False,
    "LEARN_PACE": True,
    "DETECT_BANS": True,
    "IS_REFUSAL": None,
    "RESTART_FINISHED": False,
    "RENAMED_FROM": None,
    "TRAPS": "skip",  # It was "warn", which the changelog tells.
    "TRAPS_ALLOW": [],
    "LOG": True,
    "TUNE": True,  # It was False, which the changelog tells.
    "PRIORITY_ACROSS_HOSTS": None,
    "PRIORITY_AGING": 0,
    "RAISE_PRIORITY": False,
    "SITEMAPS": False,
}
KINDS = "dns connect tls timeout dropped unavailable throttled server proxy local robots"
#: Values that use every key and word that a setting takes.
OPTIONS = {
    "HOSTS": {
        "*.a.test": {"delay": 1, "rest": 1, "concurrency": 1, "max_pages": 1, "max_domain_pages": 1}
    },
    "IPS": {"127.0.0.0/24": {"rest": 1, "concurrency": 1}},
    "FAILURES": {kind: {"wait": 1, "retries": 1, "purge": False} for kind in KINDS.split()},
    "ROBOTS_UNREACHABLE": "allow",
    "BLOCKED_IPS": ["private"],
}

#: Words that only a crawl shows.
WORDS = {
    "meta keys": (
        "visitstate_delay visitstate_bypass visitstate_every_run visitstate_revisit "
        "visitstate_revisit_selector visitstate_revisit_unchanged visitstate_changed "
        "visitstate_new"
    ),
    "close reasons": "hosts_purged network_outage disk_full store_error login_failed feed_error",
    "outcomes": "open downloaded cache_hit failed cancelled",
    "statuses": f"never_seen queued under_way {ENDINGS}",
    "flags": "truncated no_source",
}
#: As the reference lists them, without ``visitstate/``.
STATS = (
    "failures/ broken mended purged refused/ lookups lookups/failed outages frozen_requests "
    "spam/scored spam/frozen revisits/ revisits/added revisits/ended tasks/added tasks/finished "
    "tasks/chain_errors set_aside handovers claims_lost withdrawn database_outages "
    "failures/login logins logged_out learned_pace/ slowed/ bans ban_checks quotas_spent traps "
    "outcomes/ sitemaps/read sitemaps/urls sitemaps/distrusted"
)

COMMON_FLAGS = "--help --jobdir --crawl --json -s --set"
FILTERS = "--host --status --outcome --match --task --run --since --until"
FLAGS = {
    "status": "",
    "hosts": "--state --match --address --sort --limit",
    "queue": "--limit",
    "why": "",
    "tasks": "--state --limit",
    "freeze": "--timeout",
    "unfreeze": "--timeout",
    "snooze": "--timeout",
    "wake": "--timeout",
    "purge": "--timeout --dry-run",
    "revive": "--timeout",
    "delete": "--timeout --dry-run --regex --host",
    "forget": "--timeout --dry-run",
    "add": "--dry-run --column --priority",
    "export": "--format -o --output --overwrite --host",
    "dashboard": "--port",
    "log": f"{FILTERS} --change --final --follow --format --limit",
    "report": f"{FILTERS} --change --limit --html --overwrite",
    "retry": f"{FILTERS} --timeout --dry-run",
    "traps": "--timeout --limit --clear --confirm",
    "limit": "--timeout --delay --concurrency --priority --clear",
    "prioritize": "--timeout",
    "revisit": "--timeout --dry-run --host --match",
    "reset": "--force",
    "compact": "",
    "run": "--workers -a -o --output -O --overwrite-output",
    "copy": "--to",
    "drop": "--yes",
}
#: By sub-command and flag. An empty flag is the positional argument.
CHOICES = {
    ("hosts", "--state"): f"{STATES} broken",
    ("hosts", "--sort"): "queued time pages failures name",
    ("tasks", "--state"): "waiting running finished",
    ("export", "--format"): "csv jsonl urls",
    ("export", ""): "requests hosts",
}

#: The fields of a sub-command's JSON. In a list, they are those of each item.
JSON = {"status": "state condition", "hosts": ["state condition"]}
