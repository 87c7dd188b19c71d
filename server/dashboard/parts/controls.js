// Controls that each change one setting of the view.

import { changeView } from "../view.js";
import { fill, html } from "./dom.js";

/**
 * Radio buttons for one setting of the view.
 * @template {{name: string, label: string}} Option
 * @param {keyof import("../view.js").View} setting
 * @param {string} label
 * @param {Option[]} options
 * @param {string} usual The name of the option that holds unless the view names another.
 */
export function chooser(setting, label, options, usual) {
  const inputs = options.map(({ name }) =>
    html("input", { type: "radio", name: setting, value: name }),
  );
  const labels = options.map((option, at) => html("label", {}, inputs[at], option.label));
  const element = html(
    "div",
    { class: "chooser", role: "radiogroup", "aria-label": label },
    labels,
  );
  element.addEventListener("change", () =>
    changeView({ [setting]: inputs.find((input) => input.checked)?.value }),
  );
  return {
    element,
    /** @param {import("../view.js").View} view */
    adopt(view) {
      const names = options.map(({ name }) => name);
      const at = names.indexOf(names.find((name) => name === view[setting]) ?? usual);
      inputs[at].checked = true;
      return options[at];
    },
  };
}

/**
 * A drop-down list, for a setting whose options come from the server.
 * @param {keyof import("../view.js").View} setting
 * @param {string} label
 */
export function dropDown(setting, label) {
  const select = html("select", { name: setting });
  select.addEventListener("change", () => changeView({ [setting]: select.value }));
  return {
    element: html("label", { class: "drop-down" }, label, select),
    /**
     * @param {string[]} names
     * @param {string} chosen It is offered even if the server does not list it.
     * @param {(name: string) => string} labelOf
     */
    offer(names, chosen, labelOf) {
      const all = [...new Set([...names, chosen])];
      fill(
        select,
        all.map((value) => html("option", { value }, labelOf(value))),
      );
      if (select.value !== chosen) select.value = chosen;
    },
  };
}
