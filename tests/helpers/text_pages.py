"""Render punctuated text, numbers with one altered digit, and scribbles, as photos.

`images` and `labels` are MNIST digits to sample from. Punctuation is drawn as strokes, in units of the digits' height,
with y from 0 at their top to 1 at their baseline.
"""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from tests.helpers import drawings
from tests.helpers.datasets import load_mnist_arrays

DIGIT_SIDE = 84  # of an enlarged MNIST frame
DIGIT_HEIGHT = DIGIT_SIDE * 20 // 28
SUPERSAMPLING = 3
PADDING = 50
CLEAR_DIGIT_INDICES = [10, 2, 1, 30, 4, 23, 21, 0, 84, 12]

# In a pattern, # is a random digit.
TEXT_FORMATS = {
    "amounts": ["#.##", "##.##", "#,###.##", "-##.#", "-#", "+###", "###,##", "##,###"],
    "dates": ["{day}/{month}/20##", "{month}/{day}/##", "20##-{month}-{day}", "{day}.{month}.19##"],
    "times": ["{month}:{day}", "#:{day}", "{month}:{day}:{day}"],
    "phone numbers": ["(###) ###-####", "###-###-####", "+## ### ####", "### ####"],
    "plain numbers": ["##", "####", "######", "##########"],
}
ALTERATIONS = ("faded", "shadowed", "enlarged", "thickened", "at the border")


def load_clear_digits():
    """Return a test image of each digit that a briefly trained model reads, and the labels. The 1 is slanted."""
    _, _, images, labels = load_mnist_arrays()
    return images[CLEAR_DIGIT_INDICES], labels[CLEAR_DIGIT_INDICES]


def sample_text(format_name, rng):
    pattern = rng.choice(TEXT_FORMATS[format_name])
    text = pattern.format(day=f"{rng.integers(1, 29):02}", month=f"{rng.integers(1, 13):02}")
    return "".join(str(rng.integers(10)) if character == "#" else character for character in text)


def sample_mark_strokes(mark, rng):
    """Return the strokes of a punctuation mark, each a list of (x, y)."""
    middle, length = rng.uniform(0.42, 0.62), rng.uniform(0.35, 0.65)
    overshoot = rng.uniform(0.05, 0.22)
    match mark:
        case ".":
            return [[(0, rng.uniform(0.85, 1))]]
        case ":":
            return [[(rng.uniform(0, 0.08), rng.uniform(0.25, 0.38))], [(0, rng.uniform(0.7, 0.88))]]
        case ",":
            top = rng.uniform(0.8, 0.92)
            return [[(0, top), (-0.02, top + 0.12), (-rng.uniform(0.05, 0.15), top + rng.uniform(0.22, 0.36))]]
        case "-":
            return [[(0, middle), (length, middle + rng.uniform(-0.05, 0.05))]]
        case "+":
            arm, skew = length / 2 + 0.06, rng.uniform(-0.04, 0.04)
            return [[(-arm, middle + skew), (arm, middle - skew)], [(skew, middle - arm), (-skew, middle + arm)]]
        case "/":
            return [[(rng.uniform(0.3, 0.6) * (1 + 2 * overshoot), -overshoot), (0, 1 + overshoot)]]
    bow = rng.uniform(0.15, 0.3) * (1 if mark == "(" else -1)
    slant = rng.uniform(-0.03, 0.1)
    return [[(bow * t**2 - slant * t, 0.5 + t * (0.5 + overshoot)) for t in np.linspace(-1, 1, 13)]]


def draw_strokes(strokes, pen_width, height=DIGIT_HEIGHT):
    """Return the cropped mask of `strokes`, and the offset of its top from y = 0 in pixels."""
    scale, radius = height * SUPERSAMPLING, pen_width * SUPERSAMPLING / 2
    origin = np.concatenate(strokes).min(0) * scale - 2 * radius
    size = np.concatenate(strokes).max(0) * scale - origin + 2 * radius
    canvas = Image.new("F", tuple(size.astype(int)))
    draw = ImageDraw.Draw(canvas)
    for stroke in strokes:
        points = [tuple(point) for point in np.multiply(stroke, scale) - origin]
        draw.line(points, 1, round(2 * radius), "curve")
        for end in (points[0], points[-1]):
            draw.circle(end, radius * (1.4 if len(points) == 1 else 1), 1)
    mask = np.asarray(canvas.reduce(SUPERSAMPLING))
    return drawings.crop_mask(mask), int(origin[1] / SUPERSAMPLING + (mask > 0.2).any(1).argmax())


def sample_digit_mask(character, images, labels, rng):
    digit = images[rng.choice(np.flatnonzero(labels == int(character)))]
    return drawings.enlarge_digit(digit, int(DIGIT_SIDE * rng.uniform(0.92, 1.08))).clip(0, 1)


def compose_text(text, images, labels, rng):
    """Return the mask of one line of `text`."""
    page = np.zeros((3 * DIGIT_HEIGHT, 2 * DIGIT_HEIGHT * (len(text) + 1)), np.float32)
    left, pen_width = 0, rng.uniform(4, 7.5)
    for character in text:
        if character == " ":
            left += int(DIGIT_HEIGHT * rng.uniform(0.6, 1.1))
            continue
        if character.isdigit():
            mask = sample_digit_mask(character, images, labels, rng)
            top = int(DIGIT_HEIGHT * rng.uniform(0.45, 0.55) - len(mask) / 2)
        else:
            mask, top = draw_strokes(sample_mark_strokes(character, rng), pen_width)
        page[DIGIT_HEIGHT + top :, left:][: len(mask), : mask.shape[1]] = mask
        left += mask.shape[1] + int(DIGIT_HEIGHT * rng.uniform(0.08, 0.35))
    return np.pad(drawings.crop_mask(drawings.rotate_mask(page, rng.uniform(-3, 3))), PADDING)


def render_text(text, images, labels, rng):
    return drawings.encode_photo(compose_text(text, images, labels, rng), rng)


def render_format(format_name, images, labels, rng):
    """Return a photo of random text in one of TEXT_FORMATS, and the text."""
    text = sample_text(format_name, rng)
    return render_text(text, images, labels, rng), text


def render_altered_number(alteration, images, labels, rng):
    """Return a photo of 3 to 6 digits, one of which has one of ALTERATIONS, and the digits."""
    text = "".join(map(str, rng.integers(10, size=rng.integers(3, 7))))
    masks = [sample_digit_mask(character, images, labels, rng) for character in text]
    index = len(text) - 1 if alteration == "at the border" else rng.integers(len(text))
    if alteration == "faded":
        masks[index] = masks[index] * rng.uniform(0.12, 0.5)
    elif alteration == "enlarged":
        masks[index] = ndimage.zoom(masks[index], rng.uniform(1.5, 4), order=1)
    elif alteration == "thickened":
        radius = int(rng.integers(3, 12))
        masks[index] = np.float32(ndimage.distance_transform_edt(np.pad(masks[index], radius) < 0.5) <= radius)

    height = max(map(len, masks)) + 4 * PADDING
    cells = []
    for mask in masks:
        gap = int(DIGIT_HEIGHT * rng.uniform(0.1, 0.35))
        cells.append(drawings.pad_to_frame(mask, (height, mask.shape[1] + gap), (0.5, 1)))
    if alteration == "at the border":
        position = [(0.5, 1), (0, 0.3), (1, 0.3), (1, 1)][rng.integers(4)]
        cells[index] = drawings.pad_to_frame(masks[index], (height, cells[index].shape[1] + 10), position)
    page = np.pad(np.hstack(cells), [(0, 0), (PADDING, 0 if alteration == "at the border" else PADDING)])

    lighting = np.ones(page.shape, np.float32)
    if alteration == "shadowed":
        left = PADDING + sum(cell.shape[1] for cell in cells[:index])
        right = None if index == len(text) - 1 else left + cells[index].shape[1] + 4
        lighting[rng.choice([0, 2 * PADDING - 15]) :, left:right] = rng.uniform(0.2, 0.7)
        lighting = ndimage.gaussian_filter(lighting, rng.uniform(1, 8))
    return drawings.encode_photo(page, rng, lighting=lighting), text


def render_scribble(rng):
    """Return a photo of a zigzag, a row of loops or a random curve."""
    period_count, period = rng.integers(3, 9), rng.uniform(0.35, 0.9)
    kind = rng.integers(3)
    if kind == 0:
        steps = np.arange(2 * period_count + 1)
        points = np.stack([steps * period / 2, steps % 2], 1) + rng.normal(0, 0.06, (len(steps), 2))
    elif kind == 1:
        angles = np.linspace(0, 2 * np.pi * period_count, 24 * period_count)
        x = angles * period / (2 * np.pi) + rng.uniform(0.2, 0.4) * np.sin(angles)
        points = np.stack([x, 0.5 + 0.5 * np.cos(angles)], 1)
    else:
        points = ndimage.zoom(rng.random((2 * period_count + 2, 2)) * (rng.uniform(1, 4), 1.5), (10, 1))
    mask, _ = draw_strokes([points], rng.uniform(3, 7))
    return drawings.encode_photo(np.pad(mask, PADDING), rng)
