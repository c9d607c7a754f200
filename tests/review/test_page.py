"""The labeling page in a real browser."""

import contextlib
import re
import signal
import socket
import subprocess

from playwright.sync_api import expect

from lookback._launch.local_broker import free_port
from lookback.core.asking.desk import Desk
from tests.review.bench import KINDS, Person, drop_photos, learning, serving, standing, truth
from tests.support import LOOKBACK, assert_refused, clean_environment, command, wait_for

PHONE = {"width": 360, "height": 740}
LONG_NAMES = [f"<b>surface_defect_on_the_outer_housing_variant_{n:02d}_as_seen_under_the_ring_light" for n in range(40)]


@contextlib.contextmanager
def reviewing(port, *flags):
    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    words = [*LOOKBACK, "review", "--port", *map(str, (port, *flags))]
    with subprocess.Popen(words, env=clean_environment(OMP_NUM_THREADS="1")) as process:
        try:
            wait_for(listens, "the page")
            yield process
        finally:
            process.kill()


def shown_image(page):
    script = """() => {
        const image = document.querySelector("#frame img");
        return image?.checkVisibility() && image.naturalWidth && image.alt;
    }"""
    return page.wait_for_function(script, timeout=60_000).json_value()


def type_label(page, label, keys):
    """The first classes get the keys 1, 2 and so on."""
    if label in keys:
        page.keyboard.press(str(keys.index(label) + 1))
        return
    keys.append(label)
    page.keyboard.press("n")
    page.keyboard.type(label)
    page.keyboard.press("Enter")


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    expect(page.locator("#undo")).to_be_in_viewport()


def test_from_unlabeled_photos_to_saved_answers_that_outlast_a_kill(page, tmp_path):
    port, run, given, keys = free_port(), tmp_path / "run", {}, []
    flags = ["--data", drop_photos(tmp_path / "photos", 150), "--out", run, "--set=output.checkpoint=1s"]

    def label_next():
        id_ = shown_image(page)
        type_label(page, given.setdefault(id_, truth(id_)), keys)
        return id_

    with reviewing(port, *flags, "--preset=pixels") as process:
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.locator("#idle-title")).to_have_text("Loading the model…")
        shown_image(page)
        expect(page.locator("#why")).to_contain_text("no suggestion")
        first = label_next()
        expect(page.locator("#suggestion")).to_have_text(f"{given[first]}?")  # It was handed out with none.
        while len(given) < 100:
            last = label_next()
        page.keyboard.press("u")
        assert shown_image(page) == last
        del given[last]
        expect(page.locator("#last")).to_contain_text("Undone")
        expect(page.locator("#saved")).to_contain_text("saved")
        process.kill()

    page.keyboard.press("1")
    given[last] = keys[0]
    expect(page.locator("#saved")).to_have_text("1 answer not saved yet")
    expect(page.locator("#warnings")).to_contain_text("cannot be reached")
    page.goto("data:,")
    with contextlib.closing(Desk(run)) as desk:
        saved = {id_: answer.label for id_, answer in desk.latest_answers(given).items()}
    assert saved == given | {last: None}

    with reviewing(port, *flags) as process:  # The run's own preset is kept.
        page.goto(f"http://127.0.0.1:{port}")
        expect(page.locator("#saved")).to_have_text("1 answer saved")
        wait_for(lambda: standing(run) == given, "every answer")
        expect(page.locator("#counts")).to_contain_text("150 images, 100 labeled")
        expect(page.locator("#accuracy")).to_contain_text("95% interval")
        expect(page.locator("#warnings")).to_be_empty()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_the_grid_and_the_classes_on_a_phone_with_a_token(page, tmp_path):
    run, photos = tmp_path / "run", drop_photos(tmp_path / "photos", 110)
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    with learning(photos, run), serving(run) as open_port, serving(run, "secret") as port:
        ben, given = Person(open_port, "Ben"), dict(enumerate([*KINDS * 4, *LONG_NAMES]))
        given = {f"été {n}.png": label for n, label in given.items()}
        ben.post("answers", answers=[{"key": id_, "id": id_, "label": label} for id_, label in given.items()])
        wait_for(lambda: standing(run) == given, "Ben's answers")

        page.goto(f"http://127.0.0.1:{port}")
        page.get_by_label("Token").fill("secret")
        page.keyboard.press("Enter")
        first = shown_image(page)
        expect(page.locator("#picker button")).to_have_count(43)
        assert_fits(page)
        page.locator("#frame").click()
        assert page.locator("#frame img").bounding_box()["width"] > 2 * PHONE["width"]
        page.locator("#picker button", has_text="bee").dblclick()
        given[first] = "bee"
        expect(page.locator("#saved")).to_have_text("1 answer saved")

        page.locator("#view-grid").click()
        tiles = page.locator("#grid-tiles .tile")
        expect(tiles.first).to_be_visible()
        page.wait_for_function("() => [...document.images].every((image) => image.complete)")
        page.locator("#picker button", has_text="cat").click()
        tiles.first.click()
        page.locator("#find").fill("variant_07")
        page.locator("#picker button").first.click()
        assert_fits(page)
        odd, *others = tiles.locator("img").evaluate_all("all => all.map((image) => image.alt)")
        page.locator("#accept").dblclick()
        given |= {odd: LONG_NAMES[7]} | dict.fromkeys(others, "cat")
        wait_for(lambda: standing(run) == given, "the grid's answers")

        page.locator("#view-classes").click()
        page.locator("#shown-class").select_option("ant")
        page.get_by_alt_text("été 3.png").locator("visible=true").click()
        page.locator("#picker button", has_text="bee").click()
        expect(page.locator("#warnings")).to_contain_text("replaced Ben's label “ant”")
        assert_fits(page)
        page.locator("#new-name").fill("Bee")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Merge", exact=True).click()
        expect(page.locator("#picker button")).to_have_count(42)
        bees = sum(label in ("ant", "bee") for label in given.values())
        expect(page.locator("#example-tiles .tile")).to_have_count(bees)
        assert int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 50

        page.goto(f"http://127.0.0.1:{port}/dashboard")
        expect(page.locator("#images")).to_have_text("110")


def test_the_command_says_what_it_needs(tmp_path):
    assert_refused(command("review", tmp_path), "not a run folder", f"--data {tmp_path}")
    assert_refused(command("review", "--data", tmp_path / "none", "--port", free_port()), "There is no folder")
