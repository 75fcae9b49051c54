import common

globals().update(common.SETTINGS)
DEBUG = True
INSTALLED_APPS = [*common.APPS, "django.contrib.sitemaps", "log"]
MIDDLEWARE = common.MIDDLEWARE
ROOT_URLCONF = "log.urls"
TEMPLATES = common.templates()
