// Refreshes the status page, and shows a warning at once when it can't.
import { draw } from "./chart.js";
import { morph } from "./morph.js";

const REFRESH_MS = 5000;
const PROBE_MS = 1500; // between probes. A frozen server is noticed after this plus the time-out
const PROBE_TIMEOUT_MS = 3000;
const REFRESH_TIMEOUT_MS = 20_000;

const banner = document.getElementById("stale");
let freshAt = Date.now();
let dueAt = freshAt + REFRESH_MS;
let isRefreshing = false;

function drawChart() {
  const element = document.getElementById("chart");
  if (element) draw(element);
}

// The address is rebuilt from its parts, because fetch refuses one that holds a password.
function get(address, timeout) {
  const base = location.origin + location.pathname;
  return fetch(new URL(address, base), { signal: AbortSignal.timeout(timeout) });
}

function showStale() {
  const time = new Date(freshAt).toISOString().slice(11, 19);
  const text = `The server doesn't answer. This page is out of date, and shows ${time} UTC.`;
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = false;
  document.title = "Out of date · bbstream";
  document.querySelector("h1").textContent = "Not known";
}

async function refresh() {
  isRefreshing = true;
  const began = Date.now();
  try {
    // Our own error pages are shown. A proxy's has no #status, so it ends up in `catch`.
    const answer = await get(location.search, REFRESH_TIMEOUT_MS);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    morph(document.getElementById("status"), page.getElementById("status"));
    document.title = page.title;
    banner.hidden = true;
    freshAt = Date.now();
    drawChart();
  } catch {
    showStale();
  }
  // A page that is costly to make, such as a search of a million keys, is asked for less often.
  const pause = banner.hidden ? Math.max(REFRESH_MS, 4 * (Date.now() - began)) : 0;
  dueAt = Date.now() + Math.min(pause, REFRESH_TIMEOUT_MS);
  isRefreshing = false;
}

// A refresh may be slow for good reasons, so the cheap probe decides whether the server is there.
async function probe() {
  const isThere = await get("healthz", PROBE_TIMEOUT_MS).then((answer) => answer.ok, () => false);
  if (!isThere) showStale();
  else if (!isRefreshing && (Date.now() >= dueAt || !banner.hidden)) refresh();
  setTimeout(probe, PROBE_MS);
}

// Warn on waking: a phone or a hidden tab stops its timers, so the page may be hours old.
document.addEventListener("visibilitychange", () => {
  if (document.hidden || Date.now() < dueAt + REFRESH_TIMEOUT_MS) return;
  showStale();
  if (!isRefreshing) refresh();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  document.querySelector("input[name=find]").focus();
});

drawChart();
setTimeout(probe, PROBE_MS);
