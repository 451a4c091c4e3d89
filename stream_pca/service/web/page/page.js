// Names and keys come from the data, so they only ever become text nodes.
"use strict";

const SECONDS = 1, MOST_KEYS = 25, MOST_EPISODES = 50;
const byId = (id) => document.getElementById(id);
const whole = (value) => Math.round(value).toLocaleString("en");
const digits = (value) => value?.toLocaleString("en", { maximumSignificantDigits: 3 }) ?? "";
const share = (value) => `${(100 * value).toFixed(1)}%`;
const chosenKey = () => new URLSearchParams(location.hash.slice(1)).get("key");

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), className ? { className } : {});
  element.append(...children);
  return element;
}

// An element that has not changed stays, and with it the reader's selection and focus.
function fill(parent, children) {
  children.forEach((child, place) => {
    const old = parent.children[place];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastChild.remove();
}

function ago(seconds) {
  const [size, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([s]) => seconds > 2 * s) ?? [1, "s"];
  return `${whole(Math.max(0, seconds) / size)} ${unit} ago`;
}

function get(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== null);
  const url = new URL(`${path}?${new URLSearchParams(given)}`, location.origin + location.pathname);
  return fetch(url, { signal: AbortSignal.timeout(30000) });
}

function showState(text, look, problems) {
  Object.assign(byId("state"), { textContent: text, className: look });
  document.title = `${text} · stream-pca`;
  fill(byId("problems"), problems.map((problem) => make("li", "", problem)));
}

function showStatus(status) {
  if (!status.healthy) showState("unhealthy", "bad", Object.values(status.problems));
  else if (status.open_episodes) showState("in alarm", "bad", []);
  else if (status.warming_up >= (status.n_keys || 1)) showState("warming up", "", []);
  else showState("running", "good", []);
  const since = (time) => ago(status.time - time);
  const figures = [
    ["Rows", status.rows, whole],
    ["Rows a second", status.rate, whole],
    ["Lag", status.lag, whole],
    ["Keys", status.n_keys, whole],
    ["Keys in alarm", status.keys_in_alarm, whole],
    ["Silent keys", status.silent_keys || null, whole],
    ["Keys warming up", (status.n_keys && status.warming_up) || null, whole],
    ["Score", status.keys ? null : status.score, digits],
    ["Limit", status.keys ? null : status.limit, digits],
    ["Alarms", status.alarms, whole],
    ["Variance explained", status.monitors ? null : status.explained, share],
    [status.drifted ? `Drift, most in ${status.moved}` : "No drift", status.drift,
      (ratio) => `${ratio.toFixed(1)}\u00d7 chance`],
    ["Wild rows", status.outliers || null, whole],
    ["Skipped rows", status.skipped_rows || null, whole],
    ["Bad messages", status.set_aside || null, whole],
    ["Late readings", status.late || null, whole],
    ["Undelivered alerts", status.undelivered || null, whole],
    ["Last learned", status.learned_time, since],
    ["Last snapshot", status.snapshot_time, since],
  ].filter(([, value]) => value !== null);
  fill(byId("figures"), figures.map(([name, value, format]) =>
    make("div", "", make("dt", "", name), make("dd", "", format(value)))));
}

function keyLink(key) {
  return Object.assign(make("a", "", key), { href: `#${new URLSearchParams({ key })}` });
}

function showKeys(status) {
  const keys = Object.entries(status.keys).sort(([, a], [, b]) => a.rank - b.rank);
  byId("keys-note").textContent = keys.length < status.n_keys ? `${keys.length} of ${whole(status.n_keys)}` : "";
  fill(byId("keys"), keys.map(([key, own]) => make("tr", own.in_alarm && "alarm",
    make("td", "", keyLink(key)), make("td", "number", whole(own.rows)), make("td", "", own.remark))));
}

function explanation(episode) {
  const rows = `Rows ${whole(episode.start)} to ${whole(episode.end)}`;
  if (!episode.episode) return make("div", "", make("p", "", "It sent nothing while other keys did."));
  return make("div", "",
    make("p", "", `Episode ${episode.episode}. ${rows}, with a peak score of ${digits(episode.peak)}.`),
    make("table", "",
      make("tr", "", make("th", "", "What happened"), make("th", "number", "Share of the evidence")),
      ...episode.findings.map((finding) =>
        make("tr", "", make("td", "", finding.explanation), make("td", "number", share(finding.share))))));
}

function showEpisodes({ total, episodes }) {
  const list = byId("episodes");
  const open = new Set([...list.querySelectorAll("[open]")].map((each) => each.dataset.id));
  const note = episodes.length < total ? `the latest ${episodes.length} of ${whole(total)}` : "";
  byId("episodes-note").textContent = total ? note : "none so far";
  fill(list, episodes.map((episode) => {
    const when = episode.when + (episode.start_time ? " UTC" : "") + (episode.ongoing ? ", and going on" : "");
    const whose = episode.key === null ? [] : [keyLink(episode.key), " "];
    const line = make("summary", "", make("span", "when", when), ...whose, episode.findings[0].explanation);
    const details = make("details", episode.ongoing && "alarm", line, explanation(episode));
    details.dataset.id = JSON.stringify([episode.key, episode.episode, episode.start]);
    details.open = open.has(details.dataset.id);
    return details;
  }));
}

async function showPicture(name, key) {
  const [image, caption] = byId(name).children;
  const answer = await get(`${name}.svg`, { key, narrow: innerWidth < 700 });
  const content = await (answer.ok ? answer.blob() : answer.json());
  if (key !== chosenKey()) return;
  caption.textContent = answer.ok ? "" : content.error;
  image.hidden = !answer.ok;
  if (answer.ok && image.dataset.tag !== answer.headers.get("ETag")) {
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(content);
    image.dataset.tag = answer.headers.get("ETag");
  }
}

let pictures = [];

async function showNumbers() {
  const key = chosenKey(), answer = await get("status", { key, limit: MOST_KEYS });
  const status = await answer.json();
  byId("chosen").hidden = key === null;
  byId("chosen-key").textContent = key;
  if (!answer.ok) return showState("not shown", "bad", [status.error]);
  showStatus(status);
  if (status.keys) showKeys(status);
  const single = !status.keys, detailed = single || key !== null;
  byId("fleet").hidden = single;
  byId("chart").hidden = !(single && status.monitors);
  byId("history").hidden = !status.monitors;
  byId("model").hidden = !detailed;
  pictures = [...(byId("chart").hidden ? [] : ["chart"]), ...(detailed ? ["scree", "loadings"] : [])];
  if (status.monitors) showEpisodes(await (await get("episodes", { key, limit: MOST_EPISODES })).json());
}

async function showPictures() {
  for (const name of pictures) await showPicture(name, chosenKey());
}

// Apart, since a picture may take a while to draw.
async function repeat(step, failed) {
  for (;;) {
    if (!document.hidden) await step().catch(failed);
    await new Promise((resolve) => setTimeout(resolve, 1000 * SECONDS));
  }
}

addEventListener("hashchange", () => {
  for (const image of document.images) image.hidden = true;
  showNumbers().then(showPictures).catch(() => {});
});
repeat(showNumbers, () => showState("no answer", "bad", ["The server does not answer. This is what it last showed."]));
repeat(showPictures, () => {});
