import shutil
from pathlib import Path

from django.conf import settings
from django.contrib.staticfiles import finders
from oscar.apps.catalogue.categories import create_from_breadcrumbs
from oscar.apps.catalogue.models import Product, ProductClass
from oscar.apps.catalogue.reviews.models import ProductReview
from oscar.apps.partner.models import Partner

SHELVES = [
    f"{section} > {level}"
    for section in ("Guides", "References")
    for level in ("Basic", "Advanced", "Internals")
]


def fill(products):
    Path(settings.MEDIA_ROOT).mkdir()
    shutil.copy(finders.find(f"oscar/img/{settings.OSCAR_MISSING_IMAGE_URL}"), settings.MEDIA_ROOT)
    partner = Partner.objects.create(name="Printer")
    kinds = [
        ProductClass.objects.create(name=name) for name in ("Book", "Booklet", "Poster", "Card")
    ]
    shelves = [create_from_breadcrumbs(shelf) for shelf in SHELVES]
    for number, (title, paragraphs) in enumerate(products.items()):
        product = Product.objects.create(
            title=title,
            upc=str(9780000000 + number),
            description="".join(f"<p>{paragraph}</p>" for paragraph in paragraphs[:3]),
            product_class=kinds[number % len(kinds)],
        )
        product.categories.add(shelves[number % len(shelves)])
        product.stockrecords.create(
            partner=partner, partner_sku=title, price=5 + number * 7 % 70, num_in_stock=number % 9
        )
        for reader, text in enumerate(paragraphs[3:][: number % 3]):
            product.reviews.create(
                name=f"Reader {reader}",
                title=" ".join(text.split()[:5]),
                body=text,
                score=1 + (number + reader) % 5,
                status=ProductReview.APPROVED,
            )
        yield product.get_absolute_url()
