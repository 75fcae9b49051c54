"""WordPress on its own MariaDB: 54 posts over 18 months, with categories, tags and comments."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from benchmarks.real_sites.content import articles
from benchmarks.real_sites.programs import PHP, daemon, php_server, run
from benchmarks.real_sites.site import PASSWORD, USER, RealPage, Site

PACKAGES = (
    *("wordpress", "wordpress-theme-twentytwentyone", "mariadb-server"),
    *("php-cli", "php-mysql", "php-xml", "git-doc"),
)
SETTINGS = """<?php
define('DB_NAME', 'wp');
define('DB_USER', 'root');
define('DB_PASSWORD', '');
define('DB_HOST', 'localhost:' . dirname(__DIR__) . '/socket');
define('DB_CHARSET', 'utf8mb4');
define('WP_HOME', 'http://' . ($_SERVER['HTTP_HOST'] ??= '127.0.0.1'));
define('WP_SITEURL', WP_HOME);
define('WP_HTTP_BLOCK_EXTERNAL', true);
define('DISABLE_WP_CRON', true);
define('AUTOMATIC_UPDATER_DISABLED', true);
$table_prefix = 'wp_';
defined('ABSPATH') || define('ABSPATH', __DIR__ . '/');
require_once ABSPATH . 'wp-settings.php';
"""
OFFLINE_PLUGIN = """<?php
add_filter('pre_http_request', fn() => new WP_Error('offline', 'This site makes no requests'));
add_filter('pre_wp_mail', '__return_false');
"""
#: Does what WordPress's rewrite rules do in Apache.
ROUTER = """<?php
$root = $_SERVER['DOCUMENT_ROOT'];
if (file_exists($root . parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH))) return false;
$_SERVER['SCRIPT_NAME'] = $_SERVER['PHP_SELF'] = '/index.php';
unset($_SERVER['PATH_INFO']);
require "$root/index.php";
"""
INSTALL = f"""
define('WP_INSTALLING', true);
require 'www/wp-load.php';
require 'www/wp-admin/includes/upgrade.php';
wp_install('Git blog', '{USER}', 'admin@example.invalid', true, '', '{PASSWORD}');
"""
CONFIGURE = """
require 'www/wp-load.php';
switch_theme('twentytwentyone');
$wp_rewrite->set_permalink_structure('/%year%/%monthnum%/%postname%/');
update_option('show_avatars', 0);
wp_delete_post(1, true);
// The sample page links to the dashboard, and must do so on any port.
$sample = str_replace(WP_HOME, '', get_post(2)->post_content);
wp_update_post(['ID' => 2, 'post_content' => $sample]);
"""
FILL = """
require 'www/wp-load.php';
require 'www/wp-admin/includes/taxonomy.php';
flush_rewrite_rules(false);
foreach (json_decode(file_get_contents('content.json'), true) as $number => $article) {
    $post = wp_insert_post([
        'post_title' => $article['title'],
        'post_content' => $article['text'],
        'post_status' => 'publish',
        'post_author' => 1,
        'post_date' => date('Y-m-d H:i:s', 1700000000 + $number * 10 * DAY_IN_SECONDS),
        'post_category' => [wp_create_category('Part ' . $number % 4)],
        'tags_input' => ['topic' . $number % 8, 'topic' . ($number * 3 + 1) % 8],
    ]);
    foreach ($article['comments'] as $reader => $comment) {
        wp_insert_comment([
            'comment_post_ID' => $post,
            'comment_author' => "Reader $reader",
            'comment_content' => "About: $comment",
        ]);
    }
    echo wp_make_link_relative(get_permalink($post)), "\\n";
}
"""


def database(folder: Path) -> AbstractContextManager[None]:
    socket = folder / "socket"
    options = f"--socket={socket}", "--skip-networking", "--innodb-flush-log-at-trx-commit=0"
    return daemon("mariadbd", *data_options(folder), *options, cwd=folder, address=socket)


def data_options(folder: Path) -> tuple[str, ...]:
    return "--no-defaults", "--user=root", f"--datadir={folder / 'db'}"


def build(folder: Path) -> list[RealPage]:
    shutil.copytree("/usr/share/wordpress", folder / "www")
    (folder / "www/wp-config.php").write_text(SETTINGS)
    (folder / "www/wp-content/mu-plugins").mkdir(exist_ok=True)
    (folder / "www/wp-content/mu-plugins/offline.php").write_text(OFFLINE_PLUGIN)
    (folder / "router.php").write_text(ROUTER)
    posts = [
        {
            "title": article.name,
            "text": article.text,
            "comments": [article.text[50 * reader :][:80] for reader in range(number % 6)],
        }
        for number, article in enumerate(articles(54))
    ]
    (folder / "content.json").write_text(json.dumps(posts))
    run("mariadb-install-db", *data_options(folder), "--skip-name-resolve")
    with database(folder):
        run("mariadb", "--no-defaults", f"--socket={folder / 'socket'}", "-e", "create database wp")
        # Each step takes effect when WordPress is loaded again.
        run(*PHP, "-r", INSTALL, cwd=folder)
        run(*PHP, "-r", CONFIGURE, cwd=folder)
        paths = run(*PHP, "-r", FILL, cwd=folder).splitlines()
    return [RealPage.at(path, r"(\?.*)?") for path in paths]


@contextmanager
def serve(folder: Path, port: int) -> Iterator[None]:
    with database(folder), php_server(folder, port, folder / "www", folder / "router.php"):
        yield


SITE = Site(build, serve, PACKAGES)
