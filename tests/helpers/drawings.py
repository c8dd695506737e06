"""Render MNIST digits as photos, scans and drawings.

A mask is a float array of foreground coverage in [0, 1]. `content` is one 28x28 digit, or a list of lines of digits.
Each `render_` function returns the bytes of an image file. docs/benchmarks.md depends on the order of the random draws.
"""

import io
from functools import partial

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

FRAME_SHAPE = (260, 340)
STROKE_FILTER_SIDE = 160
EXIF_ORIENTATION_TAG = 0x0112
SHEET_COLOR = np.float32([215, 212, 205])

# Masks


def compose_mask(content, rng, side=160, frame_shape=FRAME_SHAPE, stroke_filter=None, position=None):
    """Return the mask of a frame that contains a digit enlarged to `side` pixels, by default at a random position.

    Lines of digits are drawn smaller, and the frame grows to contain them.
    """
    if isinstance(content, list):
        mask = compose_lines(content, rng, max(side * 5 // 8, 44), stroke_filter)
        frame_shape = np.maximum(frame_shape, np.multiply(mask.shape, 1.5).astype(int) + 60)
    else:
        mask = enlarge_digit(content, side, stroke_filter)
    if position is None:
        position = rng.uniform(0.25, 0.75, 2)
    return pad_to_frame(mask, frame_shape, position)


def enlarge_digit(digit, side, stroke_filter=None):
    """Return the cropped mask of `digit`, resized to `side` pixels.

    `stroke_filter` runs at a fixed resolution, so that the stroke width stays proportional to `side`.
    """
    size = side if stroke_filter is None else STROKE_FILTER_SIDE
    mask = np.asarray(Image.fromarray(digit).resize((size, size), Image.Resampling.BICUBIC)) / np.float32(255)
    if stroke_filter is not None:
        strokes = stroke_filter(mask > 0.4).astype(np.float32)
        mask = np.asarray(Image.fromarray(strokes).resize((side, side), Image.Resampling.BOX))
    return crop_mask(mask)


def pad_to_frame(mask, frame_shape, position):
    """Pad `mask` to `frame_shape`. `position` is the fraction of the padding that goes above it and to its left."""
    padding = np.subtract(frame_shape, mask.shape)
    top, left = (padding * position).astype(int)
    return np.pad(mask, [(top, padding[0] - top), (left, padding[1] - left)])


def compose_lines(lines, rng, side=100, stroke_filter=None, touch_probability=0.0, max_degrees=3):
    """Return the mask of `lines` of digits. A digit touches its predecessor with `touch_probability`."""
    page_height = int(side * (1.25 * len(lines) + 1))
    page_width = side * (2 + max(map(len, lines)) * 5 // 4)
    page = np.zeros((page_height, page_width), np.float32)
    for line_index, line in enumerate(lines):
        left = int(side * rng.uniform(0.1, 0.5))
        for digit_index, digit in enumerate(line):
            mask = enlarge_digit(digit, int(side * rng.uniform(0.92, 1.08)), stroke_filter)
            height, width = mask.shape
            top = int(side * (1.25 * line_index + 0.8 + rng.uniform(-0.05, 0.05))) - height // 2
            rows = page[top : top + height]
            if digit_index > 0 and rng.random() < touch_probability:
                while left > 2 and np.minimum(rows[:, left : left + width], mask).max() < 0.6:
                    left -= 1
            elif digit_index > 0:
                left += int(side * rng.uniform(0.06, 0.3))
            rows[:, left : left + width] = np.maximum(rows[:, left : left + width], mask)
            left += width
    return crop_mask(rotate_mask(page, rng.uniform(-max_degrees, max_degrees)))


def rotate_mask(mask, degrees):
    return np.asarray(Image.fromarray(mask).rotate(degrees, Image.Resampling.BILINEAR, expand=True))


def crop_mask(mask):
    return mask[ndimage.find_objects((mask > 0.2).astype(int))[0]]


def skeletonize_strokes(strokes):
    """Return the ridge of the distance transform of `strokes`, about three pixels wide."""
    distances = ndimage.gaussian_filter(ndimage.distance_transform_edt(strokes), 1.5)
    return ndimage.binary_dilation(strokes & (ndimage.laplace(distances) < -0.25))


def dilate_strokes(strokes):
    return ndimage.binary_dilation(strokes, iterations=3)


def make_speck_mask(shape, rng):
    specks = np.zeros(shape, bool)
    specks[rng.integers(shape[0], size=25), rng.integers(shape[1], size=25)] = True
    return ndimage.binary_dilation(specks)


# Lighting and backgrounds


def make_linear_gradient(shape, rng):
    """Return values from 0 to 1 across the frame, in a random direction."""
    angle = rng.uniform(0, 2 * np.pi)
    rows, columns = np.indices(shape, np.float32)
    projection = rows * np.cos(angle) + columns * np.sin(angle)
    return (projection - projection.min()) / np.ptp(projection)


def make_uneven_lighting(shape, rng):
    return 1.1 - 0.65 * make_linear_gradient(shape, rng)


def make_shadow_lighting(shape, rng):
    return 1 - 0.45 * np.clip((make_linear_gradient(shape, rng) - rng.uniform(0.35, 0.65)) * 30, 0, 1)


def make_ruled_background(shape, rng, has_vertical_lines=False):
    page = Image.new("RGB", shape[::-1], (220, 218, 210))
    draw = ImageDraw.Draw(page)
    spacing = rng.integers(35, 70)
    slope = rng.uniform(-0.06, 0.06)
    color = [(150, 170, 205), (110, 115, 130)][rng.integers(2)]
    for offset in range(rng.integers(spacing) - spacing, max(shape) + spacing, spacing):
        draw.line([(0, offset), (shape[1], offset + slope * shape[1])], color, 2)
        if has_vertical_lines:
            draw.line([(offset, 0), (offset - slope * shape[0], shape[0])], color, 2)
    return np.asarray(page, np.float32)


def make_grid_background(shape, rng):
    return make_ruled_background(shape, rng, has_vertical_lines=True)


def make_desk_edge_background(shape, rng):
    """Return a page with a wood texture along one or two of its edges."""
    rows, columns = np.indices(shape) / np.reshape(shape, (2, 1, 1))
    edges = [(rows, columns), (1 - rows, columns), (columns, rows), (1 - columns, rows)]
    texture = 1 + 0.15 * np.sin(rows * 150 + 4 * columns)
    surround = np.float32([110, 75, 45]) * rng.uniform(0.4, 1.3) * texture[..., None]
    is_surround = np.zeros(shape, bool)
    for edge_index in rng.integers(4, size=2):
        edge_distance, edge_position = edges[edge_index]
        is_surround |= edge_distance < rng.uniform(0.04, 0.1) + rng.uniform(-0.04, 0.04) * edge_position
    return np.where(is_surround[..., None], surround, SHEET_COLOR)


# Encoding


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def make_grayscale_image(intensities):
    """Convert `intensities` in [0, 1] to an 8-bit image."""
    return Image.fromarray((intensities * 255).round().astype(np.uint8))


def encode_photo(mask, rng, background=(205, 200, 190), foreground=(35, 40, 70), lighting=1.0, **options):
    """Return a JPEG of `mask` with sensor noise. `background` is an RGB color or an array of them."""
    if np.ndim(background) == 1:
        background = np.broadcast_to(np.float32(background), (*mask.shape, 3))
    pixels = (background + mask[..., None] * (np.float32(foreground) - background)) * np.atleast_3d(lighting)
    pixels = pixels + 3 * rng.standard_normal((*mask.shape, 1), np.float32)
    return encode_image(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), "JPEG", quality=85, **options)


def encode_transparent(mask, intensity):
    """Return a PNG of uniform `intensity` whose alpha channel is `mask`."""
    channel = make_grayscale_image(np.full_like(mask, intensity))
    return encode_image(Image.merge("RGBA", [channel, channel, channel, make_grayscale_image(mask)]))


# Conditions


def render_photo(content, rng, stroke_filter=None, make_lighting=None, make_background=None, **options):
    """Render `content` as a photo. `make_lighting` and `make_background` map (shape, rng) to an array."""
    mask = np.zeros(FRAME_SHAPE) if content is None else compose_mask(content, rng, stroke_filter=stroke_filter)
    if make_lighting is not None:
        options["lighting"] = make_lighting(mask.shape, rng)
    if make_background is not None:
        options["background"] = make_background(mask.shape, rng)
    return encode_photo(mask, rng, **options)


def render_on_colored_page(content, rng):
    mask = compose_mask(content, rng)
    return encode_photo(mask, rng, background=rng.permutation([240, 200, 110]))


def render_with_specks(content, rng):
    mask = compose_mask(content, rng)
    return encode_photo(np.maximum(mask, make_speck_mask(mask.shape, rng)), rng)


def render_small_in_large_frame(content, rng):
    position = rng.uniform(0.05, 0.95, 2)
    return encode_photo(compose_mask(content, rng, 50, (480, 640), position=position), rng)


def render_at_frame_edge(content, rng):
    position = rng.permutation([rng.integers(2), rng.random()])
    return encode_photo(compose_mask(content, rng, position=position), rng)


def render_tight_crop(content, rng):
    return encode_image(make_grayscale_image(1 - crop_mask(compose_mask(content, rng))))


def render_faint_pencil(content, rng):
    mask = compose_mask(content, rng, stroke_filter=skeletonize_strokes)
    return encode_photo(mask * rng.uniform(0.6, 1, mask.shape), rng, foreground=(155, 152, 148))


def render_1_bit(content, rng):
    mask = compose_mask(content, rng, stroke_filter=skeletonize_strokes)
    return encode_image(make_grayscale_image(1 - mask).convert("1"))


def render_transparent(content, rng, intensity):
    return encode_transparent(compose_mask(content, rng), intensity)


def render_with_exif_rotation(content, rng):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6  # Viewers rotate the image by 90 degrees clockwise.
    return encode_photo(np.rot90(compose_mask(content, rng)), rng, exif=exif)


def render_16_bit(content, rng):
    return encode_image(Image.fromarray((55000 - 45000 * compose_mask(content, rng)).astype(np.uint16)))


def render_palette(content, rng):
    image = make_grayscale_image(0.9 - 0.7 * compose_mask(content, rng))
    return encode_image(image.convert("RGB").quantize(16), "GIF")


def render_cmyk(content, rng):
    return encode_image(make_grayscale_image(1 - compose_mask(content, rng)).convert("CMYK"), "JPEG")


def render_on_desk(content, rng):
    """Render the whole sheet, rotated and surrounded by a wood texture."""
    mask = compose_mask(content, rng, 110)
    degrees = rng.uniform(-8, 8)
    sheet_mask = rotate_mask(np.ones_like(mask), degrees)
    mask = rotate_mask(mask, degrees)
    frame_shape = np.multiply(mask.shape, rng.uniform(1.2, 1.8, 2)).astype(int)
    position = rng.uniform(0.3, 0.7, 2)
    texture = ndimage.gaussian_filter(rng.standard_normal(frame_shape, np.float32), (1, 12))
    surround = np.float32([120, 85, 55]) * rng.uniform(0.3, 1.2) * (1 + 0.12 * texture / texture.std())[..., None]
    sheet_mask = pad_to_frame(sheet_mask, frame_shape, position)[..., None]
    background = surround + sheet_mask * (SHEET_COLOR - surround)
    return encode_photo(pad_to_frame(mask, frame_shape, position), rng, background=background)


def render_in_boxes(content, rng):
    """Render a form with a box for each digit. The boxes are separate or share their sides."""
    cell_masks = []
    for line in _get_lines(content):
        cell_masks.append([enlarge_digit(digit, 90) for digit in line])
    height = int(rng.uniform(84, 110))
    column_gap = int(rng.choice([0, 14]))
    width = int(rng.uniform(76, 96))
    return _render_form(cell_masks, rng, height, width, row_gap=14, column_gap=column_gap)


def render_in_table(content, rng):
    """Render a table with a cell for each number."""
    masks = [compose_lines([line], rng, 90, max_degrees=0) for line in _get_lines(content)]
    height = int(rng.uniform(84, 110))
    width = max(mask.shape[1] for mask in masks) + 50
    return _render_form([[mask] for mask in masks], rng, height, width, row_gap=0, column_gap=0)


def _render_form(cell_masks, rng, height, width, row_gap, column_gap):
    """Draw each mask at a random position in a cell of `height` x `width` pixels. Some masks touch the border."""
    shape = (len(cell_masks) * (height + 14) + 120, max(map(len, cell_masks)) * (width + column_gap) + 120)
    page = np.zeros(shape, np.float32)
    borders = Image.new("F", shape[::-1])
    thickness = int(rng.integers(2, 5))
    for row, masks in enumerate(cell_masks):
        for column, mask in enumerate(masks):
            top = 60 + row * (height + row_gap)
            left = 60 + column * (width + column_gap)
            box = [left, top, left + width + thickness - 1, top + height + thickness - 1]
            ImageDraw.Draw(borders).rectangle(box, outline=1, width=thickness)
            offset = (np.subtract((height, width), mask.shape) * rng.uniform(0.1, 0.9, 2)).astype(int)
            y, x = offset + (top, left) + thickness // 2
            page[y : y + mask.shape[0], x : x + mask.shape[1]] = mask
    page = np.maximum(page, np.asarray(borders) * rng.uniform(0.6, 1))
    return encode_photo(rotate_mask(page, rng.uniform(-3, 3)), rng)


def render_underlined(content, rng):
    """Render `content` above a line that touches its lowest digits."""
    mask = np.pad(compose_lines(_get_lines(content), rng, max_degrees=0), 70)
    mask[-73:-70, 25:-25] = 1
    return encode_photo(rotate_mask(mask, rng.uniform(-3, 3)), rng)


def render_lines(lines, rng, **layout_options):
    return encode_photo(np.pad(compose_lines(lines, rng, **layout_options), 60), rng)


def _get_lines(content):
    return content if isinstance(content, list) else [[content]]


# Each value is called as render(content, rng).
CONDITIONS = {
    "grey paper": partial(render_photo, background=(150, 150, 150)),
    "coloured paper": render_on_colored_page,
    "uneven light": partial(render_photo, make_lighting=make_uneven_lighting),
    "shadow": partial(render_photo, make_lighting=make_shadow_lighting),
    "specks": render_with_specks,
    "ruled lines": partial(render_photo, make_background=make_ruled_background),
    "squared paper": partial(render_photo, make_background=make_grid_background),
    "desk edge": partial(render_photo, make_background=make_desk_edge_background),
    "small in a big frame": render_small_in_large_frame,
    "touching the edge": render_at_frame_edge,
    "cropped tight": render_tight_crop,
    "thin ballpoint": partial(render_photo, stroke_filter=skeletonize_strokes, foreground=(40, 50, 140)),
    "faint pencil": render_faint_pencil,
    "thick marker": partial(render_photo, stroke_filter=dilate_strokes),
    "light on dark": partial(render_photo, background=(35, 55, 45), foreground=(225, 225, 220)),
    "paint": render_1_bit,
    "black on transparent": partial(render_transparent, intensity=0),
    "white on transparent": partial(render_transparent, intensity=1),
    "EXIF rotation": render_with_exif_rotation,
    "16-bit": render_16_bit,
    "palette": render_palette,
    "CMYK": render_cmyk,
}
CLUTTER_CONDITIONS = {
    "on a desk": render_on_desk,
    "in boxes": render_in_boxes,
    "in a table": render_in_table,
    "underlined": render_underlined,
}
MULTI_DIGIT_CONDITIONS = {
    "slanted": partial(render_lines, max_degrees=20),
    "touching": partial(render_lines, touch_probability=0.5),
}
# Images without a character. Each value is called as render(rng).
BLANK_CONDITIONS = {
    "white": lambda rng: encode_image(make_grayscale_image(np.ones(FRAME_SHAPE))),
    "transparent": lambda rng: encode_transparent(np.zeros(FRAME_SHAPE), 0),
    "paper": partial(render_photo, None),
    "uneven light": partial(render_photo, None, make_lighting=make_uneven_lighting),
    "shadow": partial(render_photo, None, make_lighting=make_shadow_lighting),
    "specks": lambda rng: encode_photo(make_speck_mask(FRAME_SHAPE, rng), rng),
    "ruled lines": partial(render_photo, None, make_background=make_ruled_background),
    "desk edge": partial(render_photo, None, make_background=make_desk_edge_background),
}

# Samples

SYMBOL_STROKES = {
    "+": [[(0, -1), (0, 1)], [(-1, 0), (1, 0)]],
    "-": [[(-1, 0), (0, 0), (1, 0)]],
    "=": [[(-1, -0.4), (1, -0.4)], [(-1, 0.4), (1, 0.4)]],
    "triangle": [[(0, -1), (1, 1), (-1, 1), (0, -1)]],
}


def draw_symbol(name, rng):
    """Return the symbol `name` with random jitter, as a 28x28 array in MNIST's style."""
    canvas = Image.new("L", (112, 112))
    for stroke in SYMBOL_STROKES[name]:
        points = 56 + 34 * np.array(stroke) + rng.normal(0, 3.5, (len(stroke), 2))
        ImageDraw.Draw(canvas).line(list(map(tuple, points)), 255, int(rng.integers(5, 11)))
    return np.asarray(canvas.rotate(rng.uniform(-12, 12)).reduce(4))


def render_photos(images, rng):
    """Render each of `images`, cycling through CONDITIONS."""
    renderers = list(CONDITIONS.values())
    return [renderers[index % len(renderers)](image, rng) for index, image in enumerate(images)]


def render_digit_page(images, rng):
    """Render the first 100 of `images` as a 12-megapixel photo."""
    lines = list(images[:100].reshape(10, 10, 28, 28))
    mask = compose_lines(lines, rng, side=200, stroke_filter=skeletonize_strokes)
    return encode_photo(pad_to_frame(mask, (4000, 3000), (0.5, 0.5)), rng)


def sample_numbers(images, labels, rng, max_line_count=5):
    """Return 1 to `max_line_count` lines of 2 to 10 digit images each, and their text."""
    lines = []
    texts = []
    for _ in range(rng.integers(max_line_count) + 1):
        indices = rng.integers(len(images), size=rng.integers(2, 11))
        lines.append(list(images[indices]))
        texts.append("".join(map(str, labels[indices])))
    return lines, "\n".join(texts)


def compute_edit_distance(actual, expected):
    """Return the Levenshtein distance between two strings, ignoring line breaks."""
    actual = actual.replace("\n", "")
    expected = expected.replace("\n", "")
    row = list(range(len(expected) + 1))
    for prefix_length, actual_character in enumerate(actual, 1):
        previous_row = row
        row = [prefix_length]
        for index, expected_character in enumerate(expected):
            substitution_cost = previous_row[index] + (actual_character != expected_character)
            row.append(min(previous_row[index + 1] + 1, row[-1] + 1, substitution_cost))
    return row[-1]
