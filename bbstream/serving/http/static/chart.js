// Draws a key's rate, and under it its traffic, from the numbers in the element's `data-chart`.
// base.html has loaded the library, as the global `uPlot`.

const FONT = "12px system-ui, sans-serif";
const SERIES = ["times", "rate", "low", "high", "usual_low", "usual_high"];

let shown = null; // the element that has the plots, with its plots and its numbers

export function draw(element) {
  const chart = JSON.parse(element.dataset.chart);
  const { columns } = chart;
  const data = [SERIES, ["times", "n", "failures"]].map((names) => names.map((n) => columns[n]));
  if (shown?.element === element) {
    shown.chart = chart;
    shown.plots.forEach((plot, place) => plot.setData(data[place]));
  } else {
    shown?.plots.forEach((plot) => plot.destroy());
    const readout = Object.assign(document.createElement("p"), { className: "readout" });
    element.replaceChildren(readout);
    shown = { element, chart, readout, plots: [] };
    shown.plots = [rates(), traffic()].map((options, n) => new uPlot(options, data[n], element));
    resizer.observe(element);
  }
  describe(shown.plots[0]);
}

const resizer = new ResizeObserver(() => {
  for (const plot of shown.plots) plot.setSize({ width: shown.element.clientWidth, height: plot.height });
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const plot of shown?.plots ?? []) plot.redraw(false, true);
});

const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// Formats a rate as the server does, with enough digits to tell 99.99% from 100%.
function percent(rate) {
  const nines = rate > 0.9 && rate < 1 ? -Math.floor(Math.log10(1 - rate)) : 0;
  return `${Number((100 * rate).toPrecision(Math.max(3, nines + 1)))}%`;
}

const days = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });
const day = (time) => days.format(time * 1000);
const clock = (time, hasSeconds) => new Date(time * 1000).toISOString().slice(11, hasSeconds ? 19 : 16);

function axis(options) {
  const grid = { stroke: colour("rule"), width: 1 };
  return { font: FONT, stroke: colour("faint"), grid, ticks: { show: false }, ...options };
}

function common(height) {
  return {
    width: shown.element.clientWidth,
    height,
    padding: [8, 22, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: "key" }, points: { show: false } },
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC"),
  };
}

// The time axis spans at least 10 seconds, or uPlot would show days around a lone point.
const times = { range: ({ data: [all] }) => [Math.min(all[0], all.at(-1) - 10), all.at(-1)] };

function rates() {
  const edge = { width: 0, points: { show: false } };
  const isAlone = (values, n) => values[n] !== null && (values[n - 1] ?? values[n + 1] ?? null) === null;
  const alone = (plot) => plot.data[1].flatMap((_, n, values) => (isAlone(values, n) ? [n] : []));
  const label = (rate) => (rate < 0 || rate > 1 ? "" : `${Number((100 * rate).toFixed(6))}%`);
  const points = { show: false, filter: alone, size: 5, fill: colour("blue") };
  return {
    ...common(shown.element.clientWidth < 500 ? 190 : 240),
    scales: { x: times, y: { range: () => shown.chart.axis } },
    axes: [{ show: false }, axis({ size: 62, values: (_, ticks) => ticks.map(label) })],
    series: [{}, { stroke: colour("blue"), width: 2, points }, edge, edge, edge, edge],
    bands: [
      { series: [3, 2], fill: colour("blue-wash") },
      { series: [5, 4], fill: colour("green-wash") },
    ],
    hooks: { drawAxes: [shadeIncidents], draw: [markObjective], setCursor: [describe] },
  };
}

function traffic() {
  const bars = (name) => ({
    paths: uPlot.paths.bars({ size: [0.8, 14] }),
    fill: colour(name),
    width: 0,
    points: { show: false },
  });
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  const label = (_, ticks, __, ___, seconds) => {
    return ticks.map((tick) => (seconds >= 86_400 ? day(tick) : clock(tick, seconds < 60)));
  };
  return {
    ...common(100),
    padding: [18, 22, 0, 0],
    scales: { x: times, y: { range: (_, __, most) => [0, most || 1] } },
    axes: [
      axis({ size: 28, space: 80, grid: { show: false }, values: label }),
      axis({ size: 62, space: 22, values: (_, ticks) => ticks.map(compact.format) }),
    ],
    series: [{}, bars("bar"), bars("red")],
  };
}

function shadeIncidents(plot) {
  const { ctx, bbox } = plot;
  const x = (time) => Math.min(Math.max(plot.valToPos(time, "x", true), bbox.left), bbox.left + bbox.width);
  ctx.save();
  ctx.fillStyle = colour("red-wash")();
  for (const [start, end] of shown.chart.incidents) {
    const [left, right] = [x(start ?? 0), x(end ?? plot.scales.x.max)];
    if (right > bbox.left) ctx.fillRect(Math.min(left, right - 3), bbox.top, Math.max(right - left, 3), bbox.height);
  }
  ctx.restore();
}

function markObjective(plot) {
  if (shown.chart.objective === null) return;
  const { ctx, bbox } = plot;
  const y = plot.valToPos(shown.chart.objective, "y", true);
  ctx.save();
  Object.assign(ctx, { strokeStyle: colour("ink")(), lineWidth: devicePixelRatio });
  ctx.setLineDash([5 * devicePixelRatio, 4 * devicePixelRatio]);
  ctx.stroke(new Path2D(`M${bbox.left} ${y}h${bbox.width}`));
  ctx.restore();
}

// Shows the figures of the point under the pointer, or else of the newest point.
function describe(plot) {
  const { columns } = shown.chart;
  const place = Math.min(plot.cursor.idx ?? Infinity, columns.times.length - 1);
  const point = Object.fromEntries(Object.entries(columns).map(([name, all]) => [name, all[place]]));
  const time = `${day(point.times)}, ${clock(point.times, point.times % 60 !== 0)}`;
  const count = (number) => Math.round(number).toLocaleString("en");
  const figures =
    point.rate === null
      ? "no events"
      : `${percent(point.rate)} (${percent(point.low)} to ${percent(point.high)}) · ` +
        `${count(point.failures)} of ${count(point.n)} failed`;
  shown.readout.textContent = `${time} UTC · ${figures}`;
}
