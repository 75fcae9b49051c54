from django.db import models


class Commit(models.Model):
    subject = models.TextField()
    verb = models.CharField(max_length=40)
    day = models.DateTimeField()
    big = models.BooleanField()

    def __str__(self):
        return self.subject

    def get_absolute_url(self):
        return f"/c/{self.pk}/"
