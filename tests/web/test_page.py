"""The page of the `draw` command, in Chromium."""

import base64
import getpass
import re
import shutil
import time

import pytest
from selenium import webdriver
from selenium.webdriver.common.actions import interaction
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput

from mnist_torch import fit
from tests.helpers.datasets import load_mnist_subset
from tests.helpers.processes import wait_until

pytestmark = pytest.mark.slow

# Points (x, y), as fractions of the canvas size.
SEVEN_STROKE = [(0.2, 0.25), (0.45, 0.25), (0.3, 0.75)]
ONE_STROKE = [(0.65, 0.25), (0.63, 0.75)]
PHONE_WIDTH = 375
BROWSER_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # the browser can reach only the test's server
]
DROP_FILE_SCRIPT = """
    const bytes = Uint8Array.from(atob(arguments[0]), (character) => character.charCodeAt(0));
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([bytes], "photo.jpg"));
    document.getElementById("drawing-canvas").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
"""
IS_INSIDE_SCRIPT = """
    const [inner, outer] = [arguments[0].getBoundingClientRect(), arguments[1]?.getBoundingClientRect()];
    const { top, right, bottom } = outer ?? { top: 0, right: innerWidth, bottom: innerHeight };
    return inner.height > 0 && inner.top >= top - 1 && inner.bottom <= bottom + 1 && inner.right <= right + 1;
"""
HAS_INK_SCRIPT = """
    const canvas = document.getElementById("drawing-canvas");
    const [x, y] = [arguments[0] * canvas.width, arguments[1] * canvas.height];
    return canvas.getContext("2d").getImageData(x, y, 1, 1).data[0] < 128;
"""


@pytest.fixture(scope="module")
def browser():
    browser_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser_path and driver_path):
        pytest.skip("requires chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    for flag in BROWSER_FLAGS:
        options.add_argument(flag)
    if getpass.getuser() == "root":
        options.add_argument("--no-sandbox")  # Chromium does not support its sandbox as root
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        yield driver


def open_page(browser, port, width=1200, height=800):
    is_phone = min(width, height) <= PHONE_WIDTH
    device_metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone}
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": is_phone, "maxTouchPoints": 5})
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", device_metrics)
    browser.get(f"http://127.0.0.1:{port}/")
    wait_until(lambda: get_text(browser, "probabilities"))


def get_text(browser, element_id):
    return browser.find_element("id", element_id).text


def get_input_image_widths(browser):
    script = "return [...document.querySelectorAll('#model-inputs img')].map((image) => image.naturalWidth)"
    return browser.execute_script(script)


def wait_for_label(browser, expected_label):
    wait_until(lambda: get_text(browser, "label") == expected_label)


def draw_stroke(browser, points, pointer_type=interaction.POINTER_MOUSE, release_pointer=True):
    canvas = browser.find_element("id", "drawing-canvas").rect
    actions = ActionBuilder(browser, PointerInput(pointer_type, pointer_type), duration=30)
    for index, (x, y) in enumerate(points):
        page_x = int(canvas["x"] + x * canvas["width"])
        page_y = int(canvas["y"] + y * canvas["height"])
        actions.pointer_action.move_to_location(page_x, page_y)
        if index == 0:
            actions.pointer_action.pointer_down()
    if release_pointer:
        actions.pointer_action.pointer_up()
    actions.perform()


def send_touches(browser, event_type, points_by_id, element_id="drawing-canvas"):
    """Send a touch event. `points_by_id` has the touches that are down or, for touchEnd, those that end."""
    box = browser.execute_script("return document.getElementById(arguments[0]).getBoundingClientRect()", element_id)
    touch_points = [
        {"id": touch_id, "x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}
        for touch_id, (x, y) in points_by_id.items()
    ]
    browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})


def has_ink(browser, point):
    return browser.execute_script(HAS_INK_SCRIPT, *point)


def is_inside(browser, selector, container_selector=None):
    """Return whether an element is wholly inside a container, or by default inside the viewport."""
    selectors = [selector, container_selector] if container_selector else [selector]
    return browser.execute_script(IS_INSIDE_SCRIPT, *(browser.find_element("css selector", item) for item in selectors))


def drop_photo(browser, photo):
    browser.execute_script(DROP_FILE_SCRIPT, base64.b64encode(photo).decode())


def test_page_mouse_input_shows_prediction_until_cleared(browser, server_port):
    open_page(browser, server_port)
    draw_stroke(browser, SEVEN_STROKE)
    wait_for_label(browser, "7")
    percentages = dict(re.findall(r"(\d)\s+([\d.]+)%", get_text(browser, "probabilities")))
    assert list(percentages) == list("0123456789")
    assert float(percentages["7"]) > 90

    draw_stroke(browser, ONE_STROKE, release_pointer=False)  # the prediction updates during a stroke
    wait_for_label(browser, "71")
    wait_until(lambda: get_input_image_widths(browser) == [28, 28])

    ActionBuilder(browser).clear_actions()
    browser.find_element("id", "clear-button").click()
    assert get_text(browser, "label") == ""
    assert get_input_image_widths(browser) == []
    assert "%" not in get_text(browser, "probabilities")
    # A stroke's first point alone may be rejected with HTTP 422, which the browser logs.
    assert [entry for entry in browser.get_log("browser") if "status of 422" not in entry["message"]] == []


def test_page_touch_input_draws_without_scrolling(browser, server_port):
    open_page(browser, server_port, width=PHONE_WIDTH)
    draw_stroke(browser, SEVEN_STROKE, interaction.POINTER_TOUCH)
    wait_for_label(browser, "7")
    assert browser.execute_script("return [document.documentElement.scrollWidth, scrollY]") == [PHONE_WIDTH, 0]


def test_page_selected_or_dropped_photo_is_classified(browser, server_port, render_number_photo, tmp_path):
    open_page(browser, server_port)
    photo_path = tmp_path / "photo.jpg"
    photo_path.write_bytes(render_number_photo(0, 1, 2))
    browser.find_element("id", "file-input").send_keys(str(photo_path))
    wait_for_label(browser, "721")

    drop_photo(browser, render_number_photo(3, 4))
    wait_for_label(browser, "04")


def test_page_second_touch_during_stroke_is_ignored(browser, server_port):
    open_page(browser, server_port, width=PHONE_WIDTH)
    (start, corner, end), palm = SEVEN_STROKE, (0.8, 0.8)
    send_touches(browser, "touchStart", {0: start})
    send_touches(browser, "touchMove", {0: corner})
    send_touches(browser, "touchStart", {0: corner, 1: palm})
    send_touches(browser, "touchEnd", {1: palm})
    send_touches(browser, "touchMove", {0: end})
    send_touches(browser, "touchEnd", {})
    assert [has_ink(browser, point) for point in (start, end, palm)] == [True, True, False]


def test_page_palm_before_stroke_is_ignored(browser, server_port):
    open_page(browser, server_port, width=PHONE_WIDTH)
    (start, end), palm = ONE_STROKE, (0.9, 0.9)
    send_touches(browser, "touchStart", {0: palm})
    send_touches(browser, "touchStart", {0: palm, 1: start})
    send_touches(browser, "touchMove", {0: palm, 1: end})
    send_touches(browser, "touchEnd", {})
    assert [has_ink(browser, point) for point in (start, end, palm)] == [True, True, False]


def test_page_tap_draws_dot_and_ends_stroke(browser, server_port):
    open_page(browser, server_port, width=PHONE_WIDTH)
    for point in ONE_STROKE:
        draw_stroke(browser, [point], interaction.POINTER_TOUCH)
    assert [has_ink(browser, point) for point in (*ONE_STROKE, (0.64, 0.5))] == [True, True, False]


def test_page_tap_on_clear_after_quick_stroke_clears_canvas(browser, server_port):
    open_page(browser, server_port, width=PHONE_WIDTH)
    canvas, button = (browser.find_element("id", name).rect for name in ("drawing-canvas", "clear-button"))
    x, y = canvas["x"] + canvas["width"] / 2, canvas["y"] + 10
    # Explicit timestamps make the stroke a fling, however slowly the events arrive.
    events = [("touchStart", x, y), *(("touchMove", x, y + 30 * step) for step in range(1, 8)), ("touchEnd",)]
    events += [("touchStart", button["x"] + 20, button["y"] + 20), ("touchEnd",)]
    start_time = time.time()
    for index, (event_type, *point) in enumerate(events):
        touch_points = [{"x": point[0], "y": point[1]}] if point else []
        event = {"type": event_type, "touchPoints": touch_points, "timestamp": start_time + 0.01 * index}
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", event)
    wait_until(lambda: get_text(browser, "placeholder"))
    assert not has_ink(browser, (0.5, 0.5))


def test_page_hung_server_removes_previous_prediction(browser, server_port):
    open_page(browser, server_port)
    draw_stroke(browser, SEVEN_STROKE)
    wait_for_label(browser, "7")
    browser.execute_cdp_cmd("Fetch.enable", {"patterns": [{"urlPattern": "*/predict"}]})  # pauses each request
    try:
        draw_stroke(browser, ONE_STROKE)
        wait_until(lambda: get_text(browser, "status").startswith("Waiting for the server"))
        assert get_text(browser, "label") == ""
    finally:
        browser.execute_cdp_cmd("Fetch.disable", {})
    wait_for_label(browser, "71")


def test_page_dropped_directory_names_directory(browser, server_port, tmp_path):
    open_page(browser, server_port)
    (tmp_path / "scans").mkdir()
    drag_data = {"items": [], "files": [str(tmp_path / "scans")], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        browser.execute_cdp_cmd("Input.dispatchDragEvent", {"type": event_type, "x": 300, "y": 300, "data": drag_data})
    wait_until(lambda: get_text(browser, "status"))
    assert get_text(browser, "status").startswith("“scans” is a directory")


def test_page_long_number_shows_selected_thumbnail(browser, server_port, render_number_photo):
    open_page(browser, server_port, width=PHONE_WIDTH)
    drop_photo(browser, render_number_photo(*[0, 1, 3] * 5))
    wait_until(lambda: len(get_input_image_widths(browser)) == 15)
    assert is_inside(browser, "#model-inputs [aria-pressed=true]", "#model-inputs")
    assert not is_inside(browser, "#model-inputs button", "#model-inputs")  # the list has scrolled


@pytest.mark.parametrize(("width", "height"), [(568, 320), (812, 375)])
def test_page_landscape_phone_shows_canvas_clear_and_label(browser, server_port, width, height):
    open_page(browser, server_port, width, height)
    for selector in ("#drawing-canvas", "#clear-button", "#label", "#status"):
        assert is_inside(browser, selector), selector


def test_page_swipe_over_photo_scrolls_and_keeps_photo(browser, server_port, render_number_photo):
    open_page(browser, server_port, PHONE_WIDTH, height=600)
    drop_photo(browser, render_number_photo(3, 4))
    wait_for_label(browser, "04")
    draw_stroke(browser, [(0.5, 0.9), (0.5, 0.6), (0.5, 0.3)], interaction.POINTER_TOUCH)
    assert get_text(browser, "label") == "04"
    wait_until(lambda: browser.execute_script("return scrollY") > 0)


def test_page_html_in_class_names_is_shown_as_text(browser, run_draw_server):
    images, labels, *_ = load_mnist_subset(300)
    result = fit(["trainer.epochs=1"], data=(images, [f"<b>{label}</b>" for label in labels]))
    with run_draw_server(result.folder) as port:
        open_page(browser, port)
        draw_stroke(browser, ONE_STROKE)
        wait_until(lambda: get_text(browser, "label").startswith("<b>"))
        assert "<b>7</b>" in get_text(browser, "probabilities")
        assert browser.find_elements("tag name", "b") == []
