// Posts a picture to /detect and shows the answer. Names are only ever set as text.
const $ = (id) => document.getElementById(id);
const percent = (fraction) => `${100 * fraction}%`;
let picture, pictureUrl, pending;

function choose(file) {
  if (!file) return;
  URL.revokeObjectURL(pictureUrl);
  [picture, pictureUrl] = [file, URL.createObjectURL(file)];
  $("result").hidden = true;
  detect();
}

async function detect() {
  if (!picture) return;
  pending?.abort();
  const { signal } = (pending = new AbortController());
  tell("Looking...");
  try {
    const token = $("token").value.trim();
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const response = await fetch(`detect?conf=${$("conf").value}`, { method: "POST", body: picture, headers, signal });
    const answer = await response.json();
    if (response.status === 401) {
      $("login").hidden = false;
      $("token").focus();
      throw new Error(token ? "that token is wrong" : "enter this server's token");
    }
    if (!response.ok) throw new Error(answer.detail);
    show(answer);
  } catch (error) {
    if (signal.aborted) return;
    $("result").hidden = true;
    tell(`${picture.name}: ${error.message}`, true);
  }
}

function show({ width, height, detections }) {
  const boxes = [], labels = [], taken = [];
  $("rows").replaceChildren();
  for (const { box, score, class_id, name } of detections) {
    const [left, top, right, bottom] = box.map((value, index) => value / (index % 2 ? height : width));
    const shown = `${Math.round(100 * score)}%`;
    // One box often carries several classes, whose labels would hide each other.
    const above = taken.filter(([x, y]) => Math.abs(x - left) < 0.03 && Math.abs(y - top) < 0.02).length;
    taken.push([left, top]);
    const frame = document.createElement("div"), label = document.createElement("span");
    const colour = `--colour: hsl(${108 + class_id * 222.5} 100% 70%); left: ${percent(left)}`;
    frame.style.cssText = `${colour}; top: ${percent(top)}; width: ${percent(right - left)}; height: ${percent(bottom - top)}`;
    label.style.cssText = `${colour}; top: calc(${percent(top)} + ${1.5 * above}em)`;
    label.textContent = `${name} ${shown}`;
    boxes.unshift(frame);
    labels.unshift(label);
    const row = $("rows").insertRow();
    for (const text of [name, shown, box.map(Math.round).join(", ")]) row.insertCell().textContent = text;
  }
  // A format that the browser cannot show, such as TIFF, leaves the boxes on grey.
  $("view").style.cssText = `background-image: url(${pictureUrl}); aspect-ratio: ${width} / ${height}; max-width: ${75 * width / height}vh`;
  $("view").replaceChildren(...boxes, ...labels);
  $("result").hidden = false;
  tell(`${picture.name}, ${width} x ${height}: ${detections.length || "no"} object${detections.length === 1 ? "" : "s"}`);
}

function tell(text, failed = false) {
  $("status").textContent = text;
  $("status").classList.toggle("failed", failed);
}

$("file").onchange = () => choose($("file").files[0]);
$("conf").oninput = () => ($("shown").value = $("conf").value);
$("conf").oninput();
$("conf").onchange = $("token").onchange = detect;
document.onpaste = (event) => choose(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  $("drop").classList.toggle("over", event.type === "dragover");
  if (event.type === "drop") choose(event.dataTransfer.files[0]);
};
