// The overview's groups: for each, a table of its services by waves.

import { h } from "./dom.js";
import { pathOf, pill, prose } from "./parts.js";

/** @import { Group, Row, Service, Tone } from "./types.js" */

/** @type {Record<string, Tone>} By a group's phase, or by a service's state in a wave. */
const TONES = {
  Progressing: "busy",
  Canary: "busy",
  Promoting: "busy",
  Ready: "good",
  Succeeded: "good",
  Promoted: "good",
  Initializing: "warn",
  Paused: "warn",
  Kept: "warn",
  RollingBack: "bad",
  RolledBack: "bad",
};

/**
 * @param {Group[]} groups
 * @param {Row[]} rows The rollouts that the filters leave. A group is shown if it has one of them.
 */
export function groupSection(groups, rows) {
  const shown = new Set(rows.map(pathOf));
  /** @param {Group} group */
  const isShown = ({ namespace, services }) =>
    services.length === 0 || services.some(({ name }) => shown.has(pathOf({ namespace, name })));
  const cards = groups.filter(isShown).map(card);
  return cards.length > 0 && h("section", { id: "groups" }, h("h2", {}, "Groups"), h("div.groups", {}, cards));
}

/**
 * @param {string} state
 * @param {string} label
 */
function badge(state, label) {
  return pill(TONES[state] ?? "quiet", label.replace("Back", " back"));
}

/** @param {Group} group */
function card(group) {
  const titles = ["Service", "Change", ...group.waves].map((title) => h("th", { scope: "col" }, title));
  const rows = group.services.map((service) => row(group.namespace, service));
  return h(
    "div.card",
    { id: `group${pathOf(group)}` },
    h("div.line", {}, h("h3", {}, group.name), badge(group.phase, group.phase)),
    rows.length > 0 && h("div.scrolls", {}, h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows))),
    h("p", {}, prose(group.message)),
    h("div.facts", {}, group.namespace, group.release > 0 && ` · release ${group.release}`),
  );
}

/**
 * @param {string} namespace
 * @param {Service} service
 */
function row(namespace, { name, after, change, cells }) {
  const link = h("a", { href: `#${pathOf({ namespace, name })}` }, name);
  return h(
    "tr",
    {},
    h("th", { scope: "row" }, link, after.length > 0 && h("small", {}, ` after ${after.join(", ")}`)),
    h("td", {}, h("code", {}, change)),
    cells.map((cell) => h("td", {}, cell && badge(cell.state, cell.label))),
  );
}
