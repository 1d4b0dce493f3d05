const byId = (id) => document.getElementById(id);
let photo = null; // the chosen File
let originalUrl = "";
let megabytes = Infinity;
const guessed = new WeakSet(); // photos that are cut out though they seem to have no subject

async function ask(path, options = {}) {
  const token = byId("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("the server cannot be reached");
  });
  byId("unlock").hidden = response.status !== 401;
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(detail ?? `the server answered ${response.status}`);
}

/** One model's result, over the original. */
class Pane {
  constructor(select) {
    this.select = select;
    this.figure = byId("pane").content.firstElementChild.cloneNode(true);
    for (const name of ["window", "stack", "before", "after", "status", "anyway", "download"]) {
      this[name] = this.figure.querySelector(`.${name}`);
    }
    this.figure.hidden = true;
    this.before.onerror = () => (this.before.hidden = true); // few browsers show HEIC or TIFF
    this.before.onload = this.after.onload = () => this.hideIfMisaligned();
    this.anyway.onclick = () => {
      guessed.add(photo);
      updateAll();
    };
    this.stack.onpointerdown = this.stack.onpointermove = (event) => this.drag(event);
    this.window.onscroll = () => this.lead();
    select.onchange = () => this.update();
    byId("panes").append(this.figure);
  }

  async update() {
    const emptyCheck = !guessed.has(photo);
    this.request?.abort();
    const { signal } = (this.request = new AbortController());
    const model = this.select.value;
    this.figure.hidden = !(photo && model);
    if (this.figure.hidden) return;
    if (this.before.src !== originalUrl) Object.assign(this.before, { src: originalUrl, hidden: false });
    this.show("waiting", `${photo.name}: waiting for ${model}…`);
    try {
      const began = performance.now();
      const response = await cutOut(model, emptyCheck, signal);
      const url = URL.createObjectURL(await response.blob());
      URL.revokeObjectURL(this.after.src);
      this.after.src = this.download.href = url;
      this.download.download = `${photo.name.replace(/\.[^.]*$/, "")}-cutout.png`;
      const isEmpty = response.headers.get("X-Empty-Scene") === "true";
      const seconds = ((performance.now() - began) / 1000).toFixed(1);
      this.show("done", `${photo.name}: ${model}, ${isEmpty ? "it seems to have no subject" : `${seconds} s`}`);
      this.anyway.hidden = !(isEmpty && emptyCheck && ["fine", "best"].includes(byId("quality").value));
    } catch (error) {
      if (!signal.aborted) this.show("failed", `${photo.name}: ${error.message}`);
    }
  }

  /** Browsers do not turn a WebP by its EXIF tag. */
  hideIfMisaligned() {
    const { before, after } = this;
    const areShown = before.complete && after.complete && !after.hidden;
    if (areShown && before.naturalWidth !== after.naturalWidth) before.hidden = true;
  }

  show(state, text) {
    this.figure.className = state;
    this.figure.setAttribute("aria-busy", state === "waiting");
    this.status.textContent = text;
    this.after.hidden = this.download.hidden = state !== "done";
    this.anyway.hidden = true;
  }

  drag(event) {
    if (event.buttons !== 1) return;
    if (byId("zoom").checked) return this.window.scrollBy(-event.movementX, -event.movementY);
    const { left, width } = this.stack.getBoundingClientRect();
    byId("split").value = (100 * (event.clientX - left)) / width;
    moveSplit();
  }

  lead() {
    for (const { window } of panes) window.scrollTo(this.window.scrollLeft, this.window.scrollTop);
  }
}

function cutOut(model, emptyCheck, signal) {
  if (photo.size > megabytes * 1e6) throw new Error(`it is over the limit of ${megabytes} MB`);
  const query = new URLSearchParams({ format: "cutout", quality: byId("quality").value, model, empty_check: emptyCheck });
  const background = byId("background").value;
  if (background) query.set("background", background === "colour" ? byId("colour").value : background);
  const body = new FormData();
  body.set("file", photo);
  return ask(`predict?${query}`, { method: "POST", body, signal });
}

const panes = [new Pane(byId("model")), new Pane(byId("beside"))];
const updateAll = () => panes.forEach((pane) => pane.update());
const moveSplit = () => document.documentElement.style.setProperty("--split", `${byId("split").value}%`);

function choose(file, button) {
  photo = file;
  URL.revokeObjectURL(originalUrl);
  originalUrl = URL.createObjectURL(file);
  for (const other of byId("photos").children) other.setAttribute("aria-pressed", other === button);
  byId("split-label").hidden = false;
  updateAll();
}

function add(files) {
  const buttons = [...files].map((file) => {
    const button = Object.assign(document.createElement("button"), { textContent: file.name, title: file.name });
    button.onclick = () => choose(file, button);
    return button;
  });
  byId("photos").append(...buttons);
  buttons[0]?.click();
}

async function listModels() {
  try {
    const { models, limits } = await (await ask("models")).json();
    megabytes = limits.megabytes;
    byId("model").replaceChildren(...models.map((name) => new Option(name, name)));
    byId("beside").replaceChildren(new Option("Nothing", ""), ...models.map((name) => new Option(name, name)));
    byId("problem").textContent = "";
    updateAll();
  } catch (error) {
    const isWrong = byId("token").value ? "That token is wrong." : "";
    byId("problem").textContent = byId("unlock").hidden ? error.message : isWrong;
  }
}

byId("pick").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  add(target.files);
  target.value = "";
};
for (const button of document.querySelectorAll(".example")) {
  const { name } = button.dataset;
  button.onclick = async () => add([new File([await (await fetch(`photos/${name}`)).blob()], name)]);
}
document.addEventListener("paste", (event) => add(event.clipboardData.files));
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") add(event.dataTransfer.files);
  });
}
byId("background").onchange = ({ target }) => {
  byId("colour-label").hidden = target.value !== "colour";
  updateAll();
};
byId("colour").onchange = byId("quality").onchange = updateAll;
byId("split").oninput = moveSplit;
byId("zoom").onchange = ({ target }) => {
  document.body.classList.toggle("zoomed", target.checked);
  const { window } = panes[0];
  window.scrollTo((window.scrollWidth - window.clientWidth) / 2, (window.scrollHeight - window.clientHeight) / 2);
};
byId("unlock").onsubmit = (event) => {
  event.preventDefault();
  listModels();
};
listModels();
