import common
import oscar
from oscar import defaults

globals().update({name: value for name, value in vars(defaults).items() if name.isupper()})
globals().update(common.SETTINGS)
INSTALLED_APPS = [*oscar.INSTALLED_APPS, "sorl.thumbnail"]
MIDDLEWARE = [*common.MIDDLEWARE, "oscar.apps.basket.middleware.BasketMiddleware"]
ROOT_URLCONF = "shop.urls"
TEMPLATES = common.templates(
    "django.template.context_processors.i18n",
    "oscar.apps.search.context_processors.search_form",
    "oscar.apps.checkout.context_processors.checkout",
    "oscar.apps.communication.notifications.context_processors.notifications",
    "oscar.core.context_processors.metadata",
)
AUTHENTICATION_BACKENDS = ["oscar.apps.customer.auth_backends.EmailBackend"]
LANGUAGE_CODE = "en-gb"
LANGUAGES = [("en-gb", "English")]
MEDIA_ROOT = "media"
MEDIA_URL = "/media/"
SITE_ID = 1
HAYSTACK_CONNECTIONS = {
    "default": {"ENGINE": "haystack.backends.whoosh_backend.WhooshEngine", "PATH": "index"}
}
# The index is built once, after the shop is filled.
HAYSTACK_SIGNAL_PROCESSOR = "haystack.signals.BaseSignalProcessor"
