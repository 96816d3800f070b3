import { download } from "./api.js";
import { h } from "./dom.js";

export function exportButton(name, parameters) {
  const failure = h("span", { role: "alert" });
  const onclick = () => {
    failure.textContent = "";
    download(name, parameters).catch((error) => (failure.textContent = `Not exported: ${error.message}.`));
  };
  return h("span", {}, failure, " ", h("button", { class: "quiet", onclick }, "Export CSV"));
}
