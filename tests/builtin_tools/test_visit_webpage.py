import copy
import gzip
import io
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.needs import need_module
from support.web_stand_ins import assert_cancellable

from hutch._builtin_tools.web.documents import to_text
from hutch._builtin_tools.web.fetch import HttpReply
from hutch._builtin_tools.web.visit import VisitWebpageTool, split_pages

need_module("markdownify")


def visit(url, page=1, **options):
    return VisitWebpageTool(allow_private=True, **options)(url, page)


def test_html_becomes_markdown(site):
    site.add(
        "/docs/hares",
        """<!DOCTYPE html><html><head><title>Field guide</title><style>p {color: red}</style></head><body>
        <script>let leaked = 1</script><h2>Hares</h2><p>Fast &amp; shy_ones. <a href="../more">More</a>
        <a href="javascript:go()">Menu</a><img alt="a hare" src="data:image/png;base64,AAAA">
        <ul><li>one<li>two</ul><!-- remark -->
        <table><tr><th>kind<th>kg<tr><td>brown<td>4</table>""",
    )
    assert visit(site.redirect("/", "/docs/hares")) == (
        f"# Field guide\n\n## Hares\n\nFast & shy_ones. [More]({site.url}/more)\nMenu![a hare]()\n\n"
        "* one\n* two\n\n| kind | kg |\n| --- | --- |\n| brown | 4 |"
    )


@pytest.mark.parametrize(
    ("text", "codec", "header", "prefix"),
    [
        ("Привет", "cp1251", "; charset=Windows-1251", ""),
        ("Привет", "koi8-r", '; Charset="KOI8-R"', '<meta charset="utf-8">'),
        ("日本語①", "cp932", "", '<meta charset="Shift_JIS">'),
        ("中文镕", "gbk", "", '<META HTTP-EQUIV="Content-Type" CONTENT="text/html; charset=gb2312">'),
        ("한국어똠", "cp949", "; charset=ks_c_5601-1987", ""),
        ("“café” €", "cp1252", "; charset=iso-8859-1", ""),
        ("Žluťoučký", "iso8859-2", "", '<?xml version="1.0" encoding="ISO-8859-2"?>'),
        (
            "Привет",
            "cp1251",
            "; charset=nonsense",
            f"<!-- <meta charset=utf-8> {'x' * 3000} --><meta charset=cp1251>",
        ),
        ("café", "utf-8-sig", "; charset=iso-8859-1", ""),
        ("café", "utf-16", "", ""),
        ("café", "utf-8", "", '<meta charset="utf-16">'),
        ("café", "utf-8", "", ""),
        ("café", "cp1252", "", ""),
        ("日本語", "cp932", "; charset=cp932", ""),
        ("한국어똠", "cp949", "", "<meta charset=cp949>"),
        ("中文𠀀€", "gb18030", "; charset=gb2312", ""),
        ("日本①", "euc_jis_2004", "; charset=euc-jp", ""),
        ("한국어", "iso2022_kr", "; charset=iso-2022-kr", ""),
        ("Привет", "cp1251", "; charset='windows-1251'", ""),
        ("café", "utf-32", "", ""),
        ("café", "utf-8", "; charset=base64", ""),
        ("café", "utf-8", ", text/html", ""),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_charsets(site, text, codec, header, prefix):
    assert visit(site.add("/", f"{prefix}<p>{text}</p>".encode(codec), f"text/html{header}")) == text


@pytest.mark.parametrize("content_type", ["text/plain", "application/json", "application/ld+json", None])
def test_text_is_left_as_it_is(site, content_type):
    assert visit(site.add("/", '{"a": "<b>x_y</b>"}', content_type)) == '{"a": "<b>x_y</b>"}'


def test_html_without_a_type_is_recognised(site):
    assert visit(site.add("/", "<html><h1>Hi</h1>", None)) == "# Hi"


def test_deep_nesting_loses_no_words(site):
    assert visit(site.add("/", "<div>" * 3000 + "deep" + "</div>" * 3000 + "after")).split() == [
        "deep",
        "after",
    ]


def test_content_after_the_end_of_the_document_is_kept(site):
    assert visit(site.add("/", "<html><body><p>one</p></body></html><p>two</p>")).split() == ["one", "two"]


def pdf(*pages):
    need_module("pypdf")
    backend = need_module("matplotlib.backends.backend_pdf")
    buffer = io.BytesIO()
    with backend.PdfPages(buffer) as document:
        for text in pages:
            figure = need_module("matplotlib.figure").Figure()
            figure.text(0.1, 0.5, text)
            document.savefig(figure)
    return buffer.getvalue()


@pytest.mark.parametrize("content_type", ["application/pdf", "application/octet-stream", "text/html"])
def test_pdf(site, content_type):
    url = site.add("/", pdf("Hares run", "Rabbits dig"), content_type)
    assert visit(url) == "[PDF page 1]\nHares run\n\n[PDF page 2]\nRabbits dig"


def test_what_cannot_be_read_says_why(site):
    locked = need_module("pypdf").PdfWriter(clone_from=io.BytesIO(pdf("secret")))
    locked.encrypt("password")
    locked.write(buffer := io.BytesIO())
    assert "needs a password" in visit(site.add("/", buffer.getvalue(), "application/pdf"))
    assert "holds no text" in visit(site.add("/", pdf(""), "application/pdf"))
    assert "cannot be read" in visit(site.add("/", b"%PDF-1.4 cut off", "application/pdf"))
    assert "It is image/png" in visit(site.add("/", b"\x89PNG", "image/png"))
    assert "Only web pages" in visit(site.add("/", b"PK\3\4\0\0", "application/octet-stream"))
    assert "answered 404 Not Found" in visit(f"{site.url}/missing")
    assert "more than 10 times" in visit(site.redirect("/loop", "/loop"))
    assert "failed" in visit(site.add("/", "cut", Content_Length=100))


def test_paging_reads_one_copy_of_the_document(site):
    text = "\n".join(f"line {number}" for number in range(30))
    url = site.add("/", text, "text/plain")
    tool = VisitWebpageTool(100, allow_private=True)
    first = tool(url)
    site.add("/", "changed", "text/plain")
    pages = [first, tool(url, page=2), copy.deepcopy(tool)(url, page=3)]
    assert "".join(page.rpartition("\n\n[Truncated")[0] for page in pages) == text
    assert first.endswith("page 1 of 3. Call again with page=2 for more.]")
    with pytest.raises(ValueError, match="no page 4: the document has 3"):
        tool(url, page=4)
    with pytest.raises(ValueError, match="at least 1"):
        tool(url, page=0)
    assert tool(url) == "changed"


@settings(derandomize=True, deadline=None)
@given(st.text("ab \n"), st.integers(1, 12))
def test_pages_add_up_to_the_text(text, length):
    pages = split_pages(text, length)
    assert "".join(pages) == text
    assert max(map(len, pages)) <= length


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(
        st.sampled_from(
            [
                "<a href='http://['>",
                "<table>",
                "<td colspan=x>",
                "<ol start=²>",
                "<li>",
                "<h9>",
                "<base href=//[>",
                "<img>",
                "&#0;",
                "\0",
                "</p>",
                "<pre>",
            ]
        )
    )
)
def test_odd_markup_is_read(pieces):
    reply = HttpReply("http://a.test/", 200, "OK", "text/html", None, ("".join(pieces) + "word").encode())
    assert "word" in to_text(reply, lambda: None)


def test_a_cookie_set_on_the_way_is_sent_back(site):
    site.routes["/page"] = lambda handler: handler.reply(f"got {handler.headers['Cookie']}")
    assert visit(site.redirect("/", "/page", Set_Cookie="seen=1")) == "got seen=1"


def test_a_password_in_the_url_stays_with_its_server(site, inner):
    site.redirect("/", inner.url)
    assert visit(f"http://me:pw@{site.host}:{site.port}/") == "inner secret"
    assert site.seen[0].headers["Authorization"] == "Basic bWU6cHc="
    assert inner.seen[0].headers["Authorization"] is None


def test_the_size_limit(site):
    body = b"a" * 5000
    for url in (
        site.add("/declared", body),
        site.add("/undeclared", body, Content_Length=None),
        site.add("/compressed", gzip.compress(body), Content_Encoding="gzip"),
    ):
        assert "limit of 4,999 bytes" in visit(url, max_bytes=4999)
        assert visit(url, max_bytes=5000) == body.decode()


def test_the_time_limit_covers_a_server_that_drips(site):
    def drip(handler):
        handler.reply("", Content_Length=None)
        for _ in range(600):
            handler.wfile.write(b"a")
            time.sleep(0.05)

    site.routes["/"] = drip
    assert "timed out after 0.4 seconds" in visit(site.url, timeout_seconds=0.4)


def test_the_time_limit_covers_the_conversion(site):
    assert "timed out" in visit(site.add("/", "<p><b>a</b></p>" * 300_000), timeout_seconds=0.5)


def test_cancelling_ends_the_wait(site):
    url = site.hang("/")
    assert_cancellable(lambda: visit(url), lambda: site.seen)


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        ("<p>né à".encode() + b"\xff", "text/html", "né à\ufffd"),
        ("a,b", "application/vnd.ms-excel", "a,b"),
        ("<html><p>Log in", "application/pdf", "Log in"),
        ("<p>2<sup>3</sup> <select><option>A<option>B</select>", "text/html", "2^3 A B"),
        ("<table><tr><th>a|b</table>", "text/html", "| a\\|b |\n| --- |"),
        ("<pre>a\n\n\nb</pre>", "text/html", "```\na\n\n\nb\n```"),
        ("<meta http-equiv=Refresh content='0; URL=/new'>", "text/html", "[This page redirects](SITE/new)"),
        ("<frameset><frame src=menu></frameset>", "text/html", "[Frame](SITE/menu)"),
    ],
)
def test_odd_pages_keep_their_meaning(site, body, content_type, text):
    assert visit(site.add("/", body, content_type)) == text.replace("SITE", site.url)
