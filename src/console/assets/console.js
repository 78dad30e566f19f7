// What the pages need besides HTML. It only ever writes text into a page, or moves in elements that the server has rendered.
//
// - An element with `data-live` and an id is fetched again every few seconds.
// - A form with `data-api` is sent there as JSON. With `data-preview`, a dry run comes first, and is shown for consent.
//   Afterwards the browser goes to the job that it has started, or to `data-then`, or reloads.

/**
 * @typedef {{ handler: string, effect: string, deletes: boolean, rows: Record<string, unknown>[] }} Step
 * @typedef {{ summary: string, details: string[], steps: Step[], counts: Record<string, number>, consent: string | null, job: number | null }} Outcome
 * @typedef {Record<string, unknown>} Body
 */

const REFRESH_MS = 3000;
const REFRESH_WHILE_LOADING_MS = 500;
const ANSWER_WITHIN_MS = 8000;
const TOAST_MS = 8000;

/** A refusal by the API. */
class Problem extends Error {
  /**
   * @param {string} cause
   * @param {string} fix
   */
  constructor(cause, fix) {
    super(cause);
    this.fix = fix;
  }
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {string} text
 */
function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

/** @param {string} text */
function sentence(text) {
  return `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
}

// Live regions

let updatedAt = new Date();

/**
 * Keeps the keyboard's place, and how far anything is scrolled.
 * @param {Element} old
 * @param {Element} fresh
 */
function replaceRegion(old, fresh) {
  const selection = getSelection();
  const isBeingCopied = selection && !selection.isCollapsed && selection.containsNode(old, true);
  if (isBeingCopied || old.isEqualNode(fresh) || old.querySelector("form[aria-busy]")) {
    return;
  }
  /** @param {Element} region */
  const controls = (region) => /** @type {HTMLElement[]} */ ([...region.querySelectorAll("a, button, input, [tabindex]")]);
  const focused = controls(old).findIndex((control) => control === document.activeElement);
  const scrolled = [...old.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  old.replaceWith(fresh);
  controls(fresh)[focused]?.focus({ preventScroll: true });
  fresh.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
}

/** Returns why the page could not be brought up to date, if so. */
async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const isOutagePage = document.querySelector("[data-outage]") !== null;
  if (response.redirected || (response.ok && isOutagePage)) {
    location.reload();
  } else if (response.ok || isOutagePage) {
    for (const old of document.querySelectorAll("[data-live]")) {
      replaceRegion(old, page.getElementById(old.id) ?? old);
    }
  } else {
    return page.getElementById("cause")?.textContent ?? "The console answers with an error.";
  }
  return undefined;
}

async function keepFresh() {
  while (document.querySelector("[data-live]")) {
    const wait = document.querySelector(".loading") ? REFRESH_WHILE_LOADING_MS : REFRESH_MS;
    await new Promise((resolve) => setTimeout(resolve, wait));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    const trouble = await refresh().catch(() => "The console does not answer.");
    updatedAt = trouble ? updatedAt : new Date();
    const warning = trouble ? `What you see is from ${updatedAt.toLocaleTimeString()}. ${trouble} Trying again…` : "";
    const banner = byId("stale");
    // Written anew, an alert would be read out anew.
    if (banner.textContent !== warning) {
      banner.textContent = warning;
    }
    banner.hidden = !trouble;
  }
}

// Changes

/**
 * A name such as `filter.cause` nests, and `ids[]` makes a list. A field with `data-json` holds a number or a boolean.
 * @param {HTMLFormElement} form
 */
function bodyOf(form) {
  /** @type {Body} */
  const body = {};
  for (const field of /** @type {Iterable<HTMLInputElement>} */ (form.elements)) {
    if (!field.name || field.value === "" || (field.type === "checkbox" && !field.checked)) {
      continue;
    }
    /** @type {unknown} */
    const value = "json" in field.dataset ? JSON.parse(field.value) : field.value;
    const [name = "", member] = field.name.replace("[]", "").split(".");
    if (field.name.endsWith("[]")) {
      body[name] = [body[name] ?? [], value].flat();
    } else if (member) {
      body[name] = Object.assign({ [member]: value }, body[name]);
    } else {
      body[name] = field.type === "checkbox" || value;
    }
  }
  return body;
}

/**
 * @param {string} address
 * @param {Body} body
 * @returns {Promise<Outcome>}
 */
async function post(address, body) {
  const headers = { "content-type": "application/json" };
  const response = await fetch(address, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (!response.ok) {
    throw new Problem(answer.detail, answer.fix);
  }
  return answer;
}

/** @param {Outcome} outcome */
function describe(outcome) {
  const parts = outcome.details.map((detail) => element("p", detail));
  for (const { handler, effect, deletes, rows } of outcome.steps) {
    const verb = deletes ? "deletes" : "writes";
    parts.push(element("b", effect === "applied" ? `${handler} ${verb}` : `${handler} skips it as ${effect}`));
    const lines = rows.map((row) => Object.entries(row).map(([name, value]) => `${name}: ${value}`));
    const block = element("pre", "");
    block.append(element("code", lines.map((row) => row.join("\n")).join("\n\n")));
    parts.push(block);
  }
  return parts;
}

/**
 * Resolves to whether the person has agreed. Without the `button` that began it, the dialog only informs.
 * @param {string} summary
 * @param {HTMLElement[]} details
 * @param {HTMLElement} [button]
 * @returns {Promise<boolean>}
 */
function show(summary, details, button) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
  const confirm = byId("dialog-confirm");
  byId("dialog-summary").textContent = summary;
  byId("dialog-details").replaceChildren(...details);
  byId("dialog-close").textContent = button ? "Cancel" : "Close";
  confirm.hidden = !button;
  confirm.textContent = button?.textContent?.replace("…", "") ?? "";
  confirm.className = button?.classList.contains("danger") ? "danger" : "primary";
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "confirm"), { once: true });
  });
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement} button
 * @param {string} address
 */
async function change(form, button, address) {
  const body = bodyOf(form);
  if ("preview" in form.dataset) {
    const preview = await post(address, { ...body, dry_run: true });
    if (!(await show(preview.summary, describe(preview), button))) {
      return;
    }
    body.consent = preview.consent ?? undefined;
  }
  const outcome = await post(address, body);
  if (outcome.counts.failed) {
    await show(outcome.summary, describe(outcome));
    location.reload();
    return;
  }
  sessionStorage.setItem("toast", outcome.summary);
  const pages = location.pathname.split("/").slice(0, 3).join("/");
  const next = outcome.job === null ? form.dataset.then : `${pages}/jobs/${outcome.job}`;
  if (next) {
    location.assign(next);
  } else {
    location.reload();
  }
}

/** @param {SubmitEvent} event */
async function submit(event) {
  const form = /** @type {HTMLFormElement} */ (event.target);
  const address = event.submitter?.dataset.api ?? form.dataset.api;
  if (!address) {
    return;
  }
  event.preventDefault();
  if (form.ariaBusy) {
    return;
  }
  form.ariaBusy = "true";
  try {
    await change(form, event.submitter ?? form, address);
  } catch (error) {
    const unanswered = new Problem("the console has not answered", "reload the page, to see whether this was done");
    const { message, fix } = error instanceof Problem ? error : unanswered;
    await show(sentence(message), [element("p", sentence(fix))]);
  } finally {
    form.ariaBusy = null;
  }
}

// Small comforts

/** @param {Event} event */
function select(event) {
  const boxes = /** @type {HTMLInputElement[]} */ ([...document.querySelectorAll("input[form=selection]")]);
  const changed = /** @type {HTMLInputElement} */ (event.target);
  if (changed.id === "select-all") {
    boxes.forEach((box) => (box.checked = changed.checked));
  }
  for (const button of document.querySelectorAll("[data-needs-selection]")) {
    button.toggleAttribute("disabled", !boxes.some((box) => box.checked));
  }
}

/** @param {KeyboardEvent} event */
function jumpToSearch(event) {
  const search = document.getElementById("search");
  if (search && event.key === "/" && !document.activeElement?.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
}

function showToast() {
  byId("toast").textContent = sessionStorage.getItem("toast");
  sessionStorage.removeItem("toast");
  setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

document.addEventListener("submit", submit);
document.addEventListener("change", select);
document.addEventListener("keydown", jumpToSearch);
// A search that has found nothing yet goes on with older failures.
const older = document.querySelector("a[data-follow]");
if (older instanceof HTMLAnchorElement) {
  location.replace(older.href);
} else {
  showToast();
  keepFresh();
}
