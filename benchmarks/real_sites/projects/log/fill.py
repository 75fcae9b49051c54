from django.contrib.auth.models import User
from django.urls import reverse

from .models import Commit


def fill(user, password, commits):
    User.objects.create_superuser(user, "", password)
    for time, subject in commits:
        commit = Commit.objects.create(
            subject=subject, verb=subject.split()[0], day=time, big=len(subject) > 60
        )
        yield reverse("admin:log_commit_change", args=[commit.pk])
