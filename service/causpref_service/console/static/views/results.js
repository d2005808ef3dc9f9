// Whether the lists work: conversion and money over time, and experiments.
import { get } from "../api.js";
import { Conversions } from "../parts/conversions.js";
import { Experiments } from "../parts/experiments.js";
import { Heading, Loaded } from "../parts/states.js";
import { useResource } from "../resource.js";
import { html, useState } from "../ui.js";

const getAll = async (paths, signal) =>
  Object.assign({}, ...(await Promise.all(paths.map((path) => get(path, signal)))));

export function ResultsView({ edits }) {
  const [days, setDays] = useState(30);
  const results = useResource((signal) => getAll([`conversions?days=${days}`, "models", "placements"], signal), [days], {
    every: 10_000,
  });
  // Less often, since each report reads the events of all an experiment's users.
  const experiments = useResource((signal) => get("experiments", signal), [], { every: 60_000 });
  function edit(name, settings) {
    edits.open(name, settings, results.data.placements.find((placement) => placement.name === name));
    location.hash = "placements";
  }
  return html`<${Heading} title="Do the lists work?">
      A list converts when positive feedback names it, and is credited with the money of its items. A holdout tells
      how much of that it caused.
    <//>
    <${Loaded} resource=${results} what="the results">
      ${(data) =>
        html`<div class="split results">
          <${Conversions} rows=${data.conversions} live=${data.live} days=${days} setDays=${setDays} />
          <${Loaded} resource=${experiments} what="the experiments">
            ${() => html`<${Experiments} resource=${experiments} listing=${data} edit=${edit} />`}
          <//>
        </div>`}
    <//>`;
}
