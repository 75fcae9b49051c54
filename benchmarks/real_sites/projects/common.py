"""What the Django projects share. Each runs in its site's own environment and folder."""

import json
from pathlib import Path

APPS = [
    f"django.contrib.{name}"
    for name in ("admin", "auth", "contenttypes", "sessions", "messages", "staticfiles")
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
SETTINGS = {
    "ALLOWED_HOSTS": ["127.0.0.1"],
    "DATABASES": {
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": "db.sqlite3",
            "OPTIONS": {"timeout": 60, "init_command": "PRAGMA synchronous=OFF"},
        }
    },
    "DEFAULT_AUTO_FIELD": "django.db.models.AutoField",
    "EMAIL_BACKEND": "django.core.mail.backends.dummy.EmailBackend",
    "SECRET_KEY": "only for loopback",
    "STATIC_URL": "/static/",
    "TIME_ZONE": "UTC",
}


def templates(*processors, folders=()):
    usual = [
        "django.template.context_processors.request",
        "django.contrib.auth.context_processors.auth",
        "django.contrib.messages.context_processors.messages",
    ]
    engine = {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [*folders],
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": [*usual, *processors]},
    }
    return [engine]


def run_fill(fill):
    for path in fill(**json.loads(Path("content.json").read_text(encoding="utf-8"))):
        print(path)
