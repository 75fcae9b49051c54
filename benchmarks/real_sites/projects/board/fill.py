from django.contrib.auth.models import User
from django.urls import reverse
from machina.apps.forum.models import Forum
from machina.apps.forum_conversation.models import Post, Topic
from machina.apps.forum_permission.models import ForumPermission, UserForumPermission
from machina.conf.settings import TOPIC_POSTS_NUMBER_PER_PAGE as PER_PAGE

PERMISSIONS = "can_see_forum", "can_read_forum", "can_start_new_topics", "can_reply_to_topics"


def fill(topics):
    for name in PERMISSIONS:
        UserForumPermission.objects.create(
            permission=ForumPermission.objects.get(codename=name),
            anonymous_user=True,
        )
    members = [User.objects.create_user(f"member{number}") for number in range(12)]
    category = Forum.objects.create(name="Git", type=Forum.FORUM_CAT)
    forums = [
        Forum.objects.create(name=name, type=Forum.FORUM_POST, parent=category)
        for name in ("Beginners", "Everyday use", "Internals")
    ]
    for number, (subject, texts) in enumerate(topics.items()):
        posters = [members[(number + turn % 4 * 5) % len(members)] for turn in range(len(texts))]
        topic = Topic.objects.create(
            forum=forums[number % len(forums)],
            poster=posters[0],
            subject=subject,
            type=Topic.TOPIC_POST,
            status=Topic.TOPIC_UNLOCKED,
        )
        posts = [
            Post.objects.create(
                topic=topic,
                poster=poster,
                subject=f"Re: {subject}" if turn else subject,
                content=text,
            )
            for turn, (poster, text) in enumerate(zip(posters, texts, strict=True))
        ]
        yield from pages_of(topic, posts)


def pages_of(topic, posts):
    keys = [topic.forum.slug, topic.forum.pk, topic.slug, topic.pk]
    path = reverse("forum_conversation:topic", args=keys)
    for page, first in enumerate(range(0, len(posts), PER_PAGE), 1):
        paths = [path] if page == 1 else []
        paths.append(f"{path}?page={page}")
        paths += [f"{path}?post={post.pk}" for post in posts[first : first + PER_PAGE]]
        yield " ".join(paths)
