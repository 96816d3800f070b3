import { download } from "../api.js";
import { badge, card, choice, h, note, table } from "../dom.js";
import { assurance, moment, rate } from "../format.js";

export default {
  title: "Intents",

  controls(parameters, refresh) {
    const oninput = (event) => (parameters.set("find", event.target.value), refresh());
    return [
      h("input", { type: "search", placeholder: "Name, tenant or state", "aria-label": "Find", value: parameters.get("find"), oninput }),
      choice(parameters, "ended", { Live: "", "With ended": "1" }, ""),
      h("button", { class: "quiet", onclick: () => download("intents.csv", parameters) }, "Export CSV"),
    ];
  },

  draw({ intents, total }) {
    const rows = intents.map((intent) => [
      h("a", { href: `#/intent?id=${intent.id}` }, intent.name),
      intent.tenant,
      badge(intent.state),
      h("span", { class: "long" }, intent.asked),
      rate(intent.held_bps),
      assurance(intent),
      moment(intent.start),
      moment(intent.end),
    ]);
    const columns = ["Name", "Tenant", "State", "Asked for", "Holds", "Assurance", "Start", "End"];
    const cut = total > intents.length && note(`The first ${intents.length} of ${total.toLocaleString()}. The export has them all.`);
    return [card("", table(columns, rows, "No intents. Book one with “weft intent submit”."), cut)];
  },
};
