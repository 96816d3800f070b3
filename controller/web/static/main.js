// A page has a heading and controls, which are made once, and a body, which is drawn again whenever its data changes.
import { isSignedIn, read, signIn } from "./api.js";
import { card, h, note } from "./dom.js";
import { count } from "./format.js";
import alerts from "./pages/alerts.js";
import calendar from "./pages/calendar.js";
import fabric from "./pages/fabric.js";
import intent from "./pages/intent.js";
import intents from "./pages/intents.js";
import matrix from "./pages/matrix.js";
import plan from "./pages/plan.js";

const PAGES = new Map(Object.entries({ fabric, intents, intent, calendar, matrix, alerts, plan }));
const REFRESH_MS = 2000;

const main = document.querySelector("main");
const element = (id) => document.getElementById(id);
let leave = () => {};

function complain(text) {
  element("trouble").textContent = text;
  element("trouble").hidden = !text;
}

function showSummary(summary) {
  const enforcer = { twin: "on the twin", nobody: "withdrawn or in shadow: nothing is enforced" }[summary.enforced_by] ?? "on real switches";
  element("blind-spots").textContent = summary.blind_spots.join(" ");
  element("blind-spots").hidden = !summary.blind_spots.length;
  const size = `${count(summary.gpus, "NIC")}, ${count(summary.switches, "switch", "switches")}`;
  element("about").textContent = `${size} ${enforcer} · ${summary.caller} (${summary.role})`;
  element("alert-count").textContent = summary.alerts;
  element("alert-count").hidden = !summary.alerts;
}

function askForToken() {
  const field = h("input", { type: "password", "aria-label": "Token", autocomplete: "off", required: "" });
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(field.value);
    route();
  };
  const form = h("form", { onsubmit }, field, h("button", {}, "Sign in"));
  main.replaceChildren(card("Sign in", note("Paste a token, or open the link that “weft dashboard” prints."), form));
  field.focus();
}

function route() {
  leave();
  if (location.hash.startsWith("#token=")) {
    signIn(location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/fabric");
  }
  if (!isSignedIn()) return askForToken();

  const [path, query] = location.hash.slice(2).split("?");
  const name = PAGES.has(path) ? path : "fabric";
  const [page, parameters, body] = [PAGES.get(name), new URLSearchParams(query), h("div", { id: "body" })];
  let [timer, drawn, turn] = [0, "", 0];
  leave = () => (clearTimeout(timer), turn++);

  async function refresh() {
    leave();
    const mine = turn;
    try {
      if (!document.hidden || !drawn) {
        const [summary, data] = await Promise.all([read("summary"), page.draw && read(name, parameters)]);
        if (mine !== turn) return;
        showSummary(summary);
        if (page.draw && drawn !== (drawn = JSON.stringify(data))) body.replaceChildren(...page.draw(data, parameters));
        complain("");
      }
    } catch (error) {
      if (mine !== turn) return;
      complain(`${drawn ? "Not up to date" : "Cannot show this"}: ${error.message}.`);
      if (!isSignedIn()) return askForToken();
    }
    timer = setTimeout(refresh, REFRESH_MS);
  }

  for (const link of document.querySelectorAll("nav a")) link.classList.toggle("current", link.hash.startsWith(`#/${name}`));
  document.title = `${page.title} · Weft`;
  main.replaceChildren(h("div", { class: "heading" }, h("h1", {}, page.title), page.controls?.(parameters, refresh, body)), body);
  refresh();
}

addEventListener("hashchange", route);
route();
