// Whether the lists work: experiments, and conversion over time.
import { get } from "../api.js";
import { Conversions } from "../parts/conversions.js";
import { Experiments } from "../parts/experiments.js";
import { Heading, Loaded } from "../parts/states.js";
import { useResource } from "../resource.js";
import { html, useState } from "../ui.js";

export function ResultsView() {
  const [days, setDays] = useState(30);
  async function load(signal) {
    const paths = [`conversions?days=${days}`, "experiments", "models"];
    return Object.assign({}, ...(await Promise.all(paths.map((path) => get(path, signal)))));
  }
  const results = useResource(load, [days], { every: 10_000 });
  return html`<${Heading} title="Do the lists work?">
      A list converts when positive feedback names it. An experiment tells whether another version converts more users.
    <//>
    <${Loaded} resource=${results} what="the results">
      ${(data) =>
        html`<div class="split even">
          <${Conversions} rows=${data.conversions} days=${days} setDays=${setDays} />
          <${Experiments} results=${results} />
        </div>`}
    <//>`;
}
