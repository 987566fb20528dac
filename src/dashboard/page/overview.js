// The overview page: cards for the rollouts that need attention or are in progress, and a small tile for each of the
// rest.

import { h } from "./dom.js";
import { isIn, matching } from "./filters.js";
import { groupSection } from "./groups.js";
import { ago, CONCERNS, count, pathOf, pill, prose, tags } from "./parts.js";

/** @import { Board, Mark, Row, Tone } from "./types.js" */

/**
 * @param {Board} board
 * @param {URLSearchParams} filter
 * @param {(key: string, value: string) => void} choose
 */
export function overview(board, filter, choose) {
  const [found, chosen] = [matching(board, filter), filter.get("state")];
  const rows = found.filter((row) => isIn(row, chosen));
  const silent = [...new Set(found.flatMap((row) => row.unreachable))].sort();
  const isGrave = found.some((row) => CONCERNS[row.concern].tone === "bad");
  /**
   * @param {string} state
   * @param {string} label
   * @param {Tone} tone
   * @param {string[]} [names] What is counted, if not the rollouts.
   */
  const counter = (state, label, tone, names) => {
    const number = (names ?? found.filter((row) => isIn(row, state))).length;
    const attributes = {
      id: `count-${state}`,
      type: "button",
      "aria-pressed": chosen === state,
      onclick: () => choose("state", chosen === state ? "" : state),
    };
    const words = h("span", {}, label, names && h("small", {}, names.join(", ")));
    return h(`button.figure.${number > 0 ? tone : "quiet"}`, attributes, h("strong", {}, String(number)), words);
  };
  /** @param {string} group */
  const inGroup = (group) => rows.filter((row) => isIn(row, group));
  const nothing = board.rows.length > 0 ? "No rollout matches." : "There are no rollouts here that you may see.";
  return [
    h(
      "div.figures",
      {},
      counter("attention", "Need attention", isGrave ? "bad" : "warn"),
      counter("releasing", "In progress", "busy"),
      counter("rest", "Idle", "good"),
      counter("unreachable", "Clusters not answering", "warn", silent),
    ),
    rows.length === 0 && h("p.empty", {}, nothing),
    section("attention", "Need attention", inGroup("attention"), card),
    groupSection(board.groups, rows),
    section("releasing", "In progress", inGroup("releasing"), card),
    section("rest", "Idle", inGroup("rest"), tile),
  ];
}

/**
 * @param {string} id
 * @param {string} title
 * @param {Row[]} rows
 * @param {typeof card} show
 */
function section(id, title, rows, show) {
  const grid = h(show === card ? "div.cards" : "div.tiles", {}, rows.map(show));
  return rows.length > 0 && h("section", { id }, h("h2", {}, title), grid);
}

/** @param {Row} row */
function link(row) {
  return { id: pathOf(row), href: `#${pathOf(row)}`, title: row.message, "data-stop": "" };
}

/** @param {Row} row */
function card(row) {
  const { label, tone } = CONCERNS[row.concern];
  if (row.concern === "Missing") {
    const heading = h("div.line", {}, h("h3", {}, row.name), pill(tone, label));
    return h(`div.card.${tone}`, {}, heading, h("div", {}, prose(row.message)), h("div.facts", {}, row.namespace));
  }
  const facts = [row.namespace, row.release > 0 && `release ${row.release}`, count(row.clusters, "cluster")];
  return h(
    `a.card.${tone}`,
    link(row),
    h("div.line", {}, h("h3", {}, row.name), pill(tone, label)),
    row.subject && h("div.line", {}, h("code.subject", {}, row.subject), row.share && h("strong.share", {}, row.share)),
    row.running && h("div.runs", {}, "Runs ", h("code", {}, row.running)),
    strip(row.waves),
    row.pending.length > 0 && h("div", {}, pill("busy", `${row.pending.join(", ")} pending`)),
    h("p", {}, prose(row.message)),
    h(
      "div.line.facts",
      {},
      h("span", {}, facts.filter(Boolean).join(" · ")),
      row.since && h("time", {}, ago(row.since)),
    ),
  );
}

/**
 * A cell for each cluster, with gaps between waves.
 * @param {Mark[][]} waves
 */
function strip(waves) {
  const marks = waves.flat();
  const totals = [...new Set(marks)].map((mark) => `${marks.filter((one) => one === mark).length} ${mark}`);
  const cells = waves.flatMap((wave) => wave.map((mark, at) => h(`i.${mark}${at === 0 ? ".first" : ""}`, {})));
  const label = `Clusters: ${totals.join(", ")}`;
  return marks.length > 0 && h("div.strip", { role: "img", "aria-label": label, title: label }, cells);
}

/** @param {Row} row */
function tile(row) {
  const reverted = row.concern === "Reverted" && h("em", {}, ` · release ${row.release} reverted`);
  return h(
    `a.tile.${row.unreachable.length > 0 ? "warn" : CONCERNS[row.concern].tone}`,
    link(row),
    h("strong", {}, row.name),
    h("small", {}, row.namespace),
    h("code", {}, tags(row.running), reverted),
  );
}
