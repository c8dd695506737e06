const STROKE_WIDTH = 12;
const MIN_STROKE_LENGTH = 0.01; // a zero-length stroke would draw no dot
const TOUCH_SLOP = 4; // the distance, in canvas pixels, that a touch must move to start a stroke
const MAX_TAP_DURATION_MS = 500;
const STALE_PREDICTION_DELAY_MS = 1000; // without a response for this long, the previous prediction is removed
const REQUEST_TIMEOUT_MS = 30000;
const BOX_PADDING = 2;
const UNEXPLAINED_BOX_DASH = [4, 3];
const CONFIDENT_BOX_COLOR = "#1955a5";
const LOW_CONFIDENCE_BOX_COLOR = "#be2828";
const MAX_SHORT_LABEL_LENGTH = 10;
const BYTES_PER_MEGABYTE = 1e6;
const DEFAULT_PLACEHOLDER = "Draw here, or drop a photo";
const IDENTITY_TRANSFORM = { scale: 1, left: 0, top: 0 };

const getElement = (id) => document.getElementById(id);
const canvas = getElement("drawing-canvas");
const drawingContext = canvas.getContext("2d");
const overlayContext = getElement("overlay-canvas").getContext("2d");
const model = await (await fetch("model")).json();

const pendingTouches = new Map(); // pointer ID -> { point, timeStamp } of each touch that has not started a stroke

let photoBytes = null; // the photo that replaces the drawing
let imageTransform = IDENTITY_TRANSFORM; // from image to canvas coordinates; null if the photo is not displayed
let stroke = null; // { pointerId, lastPoint } of the current stroke
let canvasController = new AbortController(); // aborted by clearCanvas, which cancels the work on the previous image
let isRequestInFlight = false;
let hasImageChanged = false;

// Rendering a prediction

function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children); // strings become text nodes, so a class name is never parsed as HTML
  return element;
}

function formatPercent(fraction) {
  return `${(100 * fraction).toFixed(1)}%`;
}

/** Render a bar for each [class name, probability]. An undefined probability gives an empty bar. */
function renderProbabilities(probabilities) {
  const cells = [];
  for (const [className, probability] of probabilities) {
    const bar = createElement("div", { className: "probability-bar" });
    bar.style.setProperty("--probability", formatPercent(probability ?? 0));
    const percentText = probability === undefined ? "" : formatPercent(probability);
    cells.push(createElement("span", {}, className), bar, createElement("span", {}, percentText));
  }
  getElement("probabilities").replaceChildren(...cells);
}

function strokeBox(box, color) {
  const [left, top, right, bottom] = box.map((coordinate) => coordinate * imageTransform.scale);
  overlayContext.strokeStyle = color;
  overlayContext.strokeRect(
    imageTransform.left + left - BOX_PADDING,
    imageTransform.top + top - BOX_PADDING,
    right - left + 2 * BOX_PADDING,
    bottom - top + 2 * BOX_PADDING,
  );
}

/** Outline each character and, with dashes, each region of the foreground that the prediction does not explain. */
function renderBoundingBoxes(characters, unexplainedBoxes) {
  overlayContext.reset();
  if (!imageTransform) return;
  const resolutionRatio = overlayContext.canvas.width / canvas.width;
  overlayContext.scale(resolutionRatio, resolutionRatio);
  for (const { box, sure } of characters) strokeBox(box, sure ? CONFIDENT_BOX_COLOR : LOW_CONFIDENCE_BOX_COLOR);
  overlayContext.setLineDash(UNEXPLAINED_BOX_DASH);
  for (const box of unexplainedBoxes) strokeBox(box, LOW_CONFIDENCE_BOX_COLOR);
}

/** Scroll the list of model inputs to `button`. scrollIntoView would also scroll the page, during a stroke. */
function scrollToModelInput(button) {
  const list = getElement("model-inputs");
  const minScrollTop = button.offsetTop + button.offsetHeight - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, minScrollTop), button.offsetTop);
}

/** Render each character's input image as a button. Select the first low-confidence character, or else the last. */
function renderModelInputs(characters) {
  const buttons = characters.map((character, index) => {
    const image = createElement("img", { src: character.input_image_url, alt: character.label });
    return createElement("button", { onclick: () => selectCharacter(index) }, image);
  });

  function selectCharacter(selectedIndex) {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === selectedIndex));
    renderProbabilities(characters[selectedIndex]?.probabilities ?? model.classes.map((className) => [className]));
    if (buttons[selectedIndex]) scrollToModelInput(buttons[selectedIndex]);
  }

  getElement("model-inputs").replaceChildren(...buttons);
  const lowConfidenceIndex = characters.findIndex((character) => !character.sure);
  selectCharacter(lowConfidenceIndex >= 0 ? lowConfidenceIndex : characters.length - 1);
}

/** Render a response of POST /predict. An empty object resets the panel. */
function renderPrediction(prediction) {
  const { text = "", confidence, sure = true, characters = [], unexplained_boxes = [], error = "" } = prediction;
  getElement("label").textContent = text;
  getElement("label").classList.toggle("long", text.length > MAX_SHORT_LABEL_LENGTH);
  const confidenceText = sure ? "Sure" : "Not sure";
  getElement("status").textContent = text ? `${confidenceText}: ${formatPercent(confidence)}` : error;
  getElement("prediction").classList.toggle("low-confidence", !sure);
  renderBoundingBoxes(characters, unexplained_boxes);
  renderModelInputs(characters);
}

// Requesting a prediction

/** Return the canvas as PNG bytes. toBlob is not used because it waits until the browser is idle. */
function encodeCanvas() {
  const base64 = canvas.toDataURL().split(",")[1];
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

async function fetchPrediction(body, cancelSignal) {
  const timeoutSignal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  let response;
  try {
    response = await fetch("predict", { method: "POST", body, signal: AbortSignal.any([cancelSignal, timeoutSignal]) });
    return await response.json();
  } catch {
    if (response && !response.ok) {
      return { error: `The server failed with HTTP ${response.status}. See the output of the draw command.` };
    }
    return { error: "No response from the server. Check that the draw command is still running." };
  }
}

/** Keep at most one request in flight, and send another if the image has changed in the meantime. */
async function updatePrediction() {
  hasImageChanged = true;
  if (isRequestInFlight) return;
  isRequestInFlight = true;
  while (hasImageChanged) {
    hasImageChanged = false;
    const { signal } = canvasController;
    const staleTimer = setTimeout(renderPrediction, STALE_PREDICTION_DELAY_MS, { error: "Waiting for the server…" });
    const prediction = await fetchPrediction(photoBytes ?? encodeCanvas(), signal);
    clearTimeout(staleTimer);
    if (!signal.aborted) renderPrediction(prediction);
  }
  isRequestInFlight = false;
}

// Editing the canvas

function setPhoto(bytes) {
  photoBytes = bytes;
  getElement("drawing-area").classList.toggle("has-photo", bytes !== null);
}

function clearCanvas(placeholder = DEFAULT_PLACEHOLDER) {
  canvasController.abort();
  canvasController = new AbortController();
  setPhoto(null);
  imageTransform = IDENTITY_TRANSFORM;
  stroke = null;
  pendingTouches.clear();
  hasImageChanged = false;
  drawingContext.fillRect(0, 0, canvas.width, canvas.height);
  getElement("placeholder").textContent = placeholder;
  renderPrediction({});
}

function getCanvasPoint({ offsetX, offsetY }) {
  const scale = canvas.width / canvas.clientWidth;
  return { x: offsetX * scale, y: offsetY * scale };
}

function startStroke(pointerId, point) {
  pendingTouches.clear(); // the other touches are a palm or a resting finger
  getElement("placeholder").textContent = "";
  stroke = { pointerId, lastPoint: point };
  extendStroke(point);
}

function extendStroke(point) {
  drawingContext.beginPath();
  drawingContext.moveTo(stroke.lastPoint.x, stroke.lastPoint.y);
  drawingContext.lineTo(point.x + MIN_STROKE_LENGTH, point.y);
  drawingContext.stroke();
  stroke.lastPoint = point;
  updatePrediction();
}

/** Draw `bitmap` centered and scaled to fit the canvas, and return its transform. */
function drawBitmap(bitmap) {
  const scale = Math.min(canvas.width / bitmap.width, canvas.height / bitmap.height);
  const width = bitmap.width * scale;
  const height = bitmap.height * scale;
  const left = (canvas.width - width) / 2;
  const top = (canvas.height - height) / 2;
  drawingContext.drawImage(bitmap, left, top, width, height);
  return { scale, left, top };
}

async function loadPhoto(file) {
  if (!file) return;
  clearCanvas("");
  if (file.size > model.max_upload_bytes) {
    renderPrediction({ error: `The image exceeds the limit of ${model.max_upload_bytes / BYTES_PER_MEGABYTE} MB.` });
    return;
  }
  const { signal } = canvasController;
  const bytes = await file.arrayBuffer().catch(() => null); // fails for a dropped directory
  const bitmap = await createImageBitmap(file).catch(() => null); // few browsers decode HEIC, but the server does
  if (signal.aborted) return;
  if (!bytes) {
    clearCanvas();
    renderPrediction({ error: `“${file.name}” is a directory or is unreadable. Drop one image file.` });
    return;
  }
  setPhoto(bytes);
  imageTransform = bitmap ? drawBitmap(bitmap) : null;
  if (!bitmap) getElement("placeholder").textContent = file.name;
  updatePrediction();
}

// Event handlers

// A mouse or a pen starts a stroke at once. A touch must move first, so that a resting palm draws nothing.
canvas.onpointerdown = (event) => {
  if (event.button !== 0) return;
  if (photoBytes) {
    if (event.pointerType !== "mouse") return; // a swipe over a photo scrolls the page
    clearCanvas();
  }
  if (event.pointerType !== "touch") {
    canvas.setPointerCapture(event.pointerId); // a touch is captured implicitly
    startStroke(event.pointerId, getCanvasPoint(event));
  } else if (!stroke) {
    pendingTouches.set(event.pointerId, { point: getCanvasPoint(event), timeStamp: event.timeStamp });
  }
};
canvas.onpointermove = (event) => {
  const point = getCanvasPoint(event);
  const touchStart = pendingTouches.get(event.pointerId)?.point;
  if (touchStart && Math.hypot(point.x - touchStart.x, point.y - touchStart.y) > TOUCH_SLOP) {
    startStroke(event.pointerId, touchStart);
  }
  if (stroke?.pointerId === event.pointerId) extendStroke(point);
};
canvas.onpointerup = ({ pointerId, timeStamp }) => {
  const touch = pendingTouches.get(pointerId);
  if (touch && timeStamp - touch.timeStamp < MAX_TAP_DURATION_MS) startStroke(pointerId, touch.point); // a dot
};
canvas.onlostpointercapture = ({ pointerId }) => {
  pendingTouches.delete(pointerId);
  if (stroke?.pointerId === pointerId) stroke = null;
};
// Despite touch-action, Chromium treats a quick stroke as a fling, and consumes the next tap to stop it.
canvas.addEventListener(
  "touchmove",
  (event) => {
    if (!photoBytes && event.cancelable) event.preventDefault();
  },
  { passive: false },
);

getElement("clear-button").onclick = () => clearCanvas();
getElement("upload-button").onclick = () => getElement("file-input").click();
getElement("file-input").onchange = ({ target }) => {
  loadPhoto(target.files[0]);
  target.value = ""; // so that selecting the same file again fires another change event
};
document.onpaste = (event) => {
  loadPhoto(event.clipboardData.files[0]);
};

function handleDragEvent(event) {
  event.preventDefault();
  getElement("drawing-area").classList.toggle("drag-over", event.type === "dragover");
  if (event.type === "drop") loadPhoto(event.dataTransfer.files[0]);
}
for (const eventType of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(eventType, handleDragEvent);
}

// Initialization

drawingContext.fillStyle = "white";
drawingContext.lineWidth = STROKE_WIDTH;
drawingContext.lineCap = "round";
drawingContext.imageSmoothingQuality = "high";
getElement("model-name").textContent = model.name;
clearCanvas();
