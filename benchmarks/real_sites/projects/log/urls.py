from django.contrib import admin
from django.contrib.sitemaps import GenericSitemap
from django.contrib.sitemaps.views import sitemap
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.utils.html import format_html

from .models import Commit


@admin.register(Commit)
class CommitAdmin(admin.ModelAdmin):
    list_display = ["subject", "verb", "day", "big"]
    list_filter = ["verb", "big", "day"]
    date_hierarchy = "day"
    list_per_page = 25


def home(request):
    return HttpResponse("<h1>Commits</h1>")


def commit(request, number):
    found = get_object_or_404(Commit, pk=number)
    return HttpResponse(format_html("<h1>Commit</h1><p>{}</p>", found))


listed = GenericSitemap({"queryset": Commit.objects.order_by("pk"), "date_field": "day"})
urlpatterns = [
    path("", home),
    path("admin/", admin.site.urls),
    path("c/<int:number>/", commit),
    path("sitemap.xml", sitemap, {"sitemaps": {"commits": listed}}),
]
