// Editing a placement, previewing it and saving it.
import { get, put, remove } from "../api.js";
import { useConfirmedAction } from "../parts/confirm.js";
import { starting } from "../parts/experiments.js";
import { Empty, Heading, Loaded } from "../parts/states.js";
import { draftOf, NO_SETTINGS, settingsOf, unfinished } from "../placements/draft.js";
import { Editor } from "../placements/editor.js";
import { pathOf, Preview } from "../placements/preview.js";
import { useResource } from "../resource.js";
import { html, useEffect, useState } from "../ui.js";
import { time } from "../words.js";

const NOT_STORED = "new"; // the revision of a name that has no placement

/**
 * Unsaved edits by placement, each a `draft` and the `revision` that it began from. The frame holds them, so
 * that they outlast a look at another view.
 */
export function useEdits() {
  const [byName, setByName] = useState(new Map());
  const [chosen, choose] = useState(null);
  useEffect(() => {
    const warn = (event) => byName.size > 0 && event.preventDefault();
    addEventListener("beforeunload", warn);
    return () => removeEventListener("beforeunload", warn);
  }, [byName]);
  const set = (name, edit) => setByName((before) => new Map(before).set(name, edit));
  function open(name, settings, stored) {
    set(name, { draft: draftOf(settings), revision: stored?.revision ?? NOT_STORED });
    choose(name);
  }
  return {
    byName,
    chosen,
    choose,
    set,
    open,
    drop: (name) => setByName((before) => new Map([...before].filter(([other]) => other !== name))),
  };
}

export function PlacementsView({ edits, model }) {
  const listing = useResource((signal) => get("placements", signal), [], { every: 5000 });
  const version = model.data?.graph.model_version;
  // Not the frame's copy: items may have gained columns since their version went live.
  const schema = useResource((signal) => get("schema", signal), [version]);
  return html`<${Heading} title="Placements and campaigns">
      A placement is a place where a list is shown. Requests that name it get its settings, with no change to your site.
    <//>
    <${Loaded} resource=${listing} what="the placements">
      ${() =>
        html`<${Loaded} resource=${schema} what="the item columns">
          ${({ item_features }) => html`<${Placements} listing=${listing} edits=${edits} columns=${columnsOf(item_features)} version=${version} />`}
        <//>`}
    <//>`;
}

/** Categories first, since campaigns mostly go by them. */
function columnsOf(features) {
  const comparable = features.filter((column) => column.type !== "vector" && column.name !== "item_id");
  return [...d3.sort(comparable, (column) => !column.values?.length), { name: "item_id", type: "text" }];
}

function Placements({ listing, edits, columns, version }) {
  const stored = new Map(listing.data.placements.map((placement) => [placement.name, placement]));
  const names = d3.sort(new Set([...stored.keys(), ...edits.byName.keys()]));
  const name = names.includes(edits.chosen) ? edits.chosen : names[0];
  function add(event) {
    event.preventDefault();
    const added = new FormData(event.target).get("name").trim();
    if (names.includes(added)) edits.choose(added);
    else edits.open(added, NO_SETTINGS, null);
    event.target.reset();
  }
  return html`<div class="row placement-names">
      ${names.map(
        (each) =>
          html`<button key=${each} aria-pressed=${each === name} onClick=${() => edits.choose(each)}>
            ${each}${edits.byName.has(each) && html` <span class="tag warn">unsaved</span>`}
          </button>`,
      )}
      <form class="row" onSubmit=${add}>
        <input type="text" name="name" aria-label="Name of a new placement" placeholder="home, cart, e-mail…" pattern=".*[^ .].*" maxlength="100" autocomplete="off" required />
        <button>Add a placement</button>
      </form>
    </div>
    ${
      name === undefined
        ? html`<section class="card"><${Empty} title="No placements yet">Add one under the name that your requests send as <code>placement</code>.<//></section>`
        : html`<${Placement} key=${name} name=${name} stored=${stored.get(name)} listing=${listing} edits=${edits} columns=${columns} version=${version} />`
    }`;
}

function Placement({ name, stored, listing, edits, columns, version }) {
  const saved = stored ? { defaults: stored.defaults, rules: stored.rules } : NO_SETTINGS;
  const storedRevision = stored?.revision ?? NOT_STORED;
  const edit = edits.byName.get(name);
  const { draft, revision } = edit ?? { draft: draftOf(saved), revision: storedRevision };
  const gap = edit ? unfinished(draft) : null;
  const edited = gap ? null : settingsOf(draft);
  const { act, ask, busy, messages } = useConfirmedAction(listing, [edited]);
  const canSend = Boolean(edit) && !gap && !busy;

  async function save(from) {
    const placement = await put(pathOf(name), { ...edited, revision: from });
    const others = listing.data.placements.filter((each) => each.name !== name);
    listing.replace({ placements: [...others, placement] });
    edits.drop(name);
  }
  async function deleteIt() {
    await remove(`${pathOf(name)}?revision=${storedRevision}`);
    edits.drop(name);
  }
  function tryOnSome(event) {
    event.preventDefault();
    if (!canSend) return;
    const question = starting(trialOf(name, edited), +(event.target.elements.share.value / 100).toFixed(3));
    ask({ ...question, change: () => question.change().then(() => (location.hash = "results")) });
  }

  return html`<div class="split even">
    <section class="card placement" aria-label=${`Settings of ${name}`} aria-busy=${busy}>
      <header>
        <h2>${name} <small>${stored ? `Saved ${time(stored.updated_at)}` : "Not saved yet"}</small></h2>
        ${stored && html`<button class="quiet" onClick=${() => ask({ ...deleting(name), change: deleteIt })}>Delete</button>`}
        ${edit && html`<button class="quiet" onClick=${() => edits.drop(name)}>Discard changes</button>`}
        <button class="primary" aria-disabled=${!canSend} onClick=${() => canSend && act(() => save(revision))}>Save</button>
      </header>
      ${messages}
      ${
        revision !== storedRevision && !busy &&
        html`<div class="notice warn" role="status">
          <p>Someone else has ${stored ? "saved" : "deleted"} this placement since you began. The preview shows their list beside yours.</p>
          <button onClick=${() => edits.drop(name)}>Take theirs</button>
          <button aria-disabled=${!canSend} onClick=${() => canSend && ask({ ...overwriting(name), change: () => save(storedRevision) })}>Keep mine</button>
        </div>`
      }
      <${Editor} draft=${draft} columns=${columns} onChange=${(changed) => edits.set(name, { draft: changed, revision })} />
      ${
        edit &&
        html`<form class="row layer start" onSubmit=${tryOnSome}>
          <label>Or try your changes first, on <input name="share" type="number" min="0.1" max="99.9" step="0.1" defaultValue="50" required /> percent of users</label>
          <button aria-disabled=${!canSend}>Start an experiment</button>
        </form>`
      }
    </section>
    <${Preview} name=${name} saved=${saved} edited=${edited} gap=${gap} version=${version} />
  </div>`;
}

const deleting = (name) => ({
  title: `Delete ${name}?`,
  verb: "Delete",
  text: "Requests that name it will get no settings from it. Its results stay.",
});

const overwriting = (name) => ({
  title: `Overwrite their changes to ${name}?`,
  verb: "Overwrite",
  text: "Your settings replace theirs, whole.",
});

const trialOf = (placement, settings) => ({
  gives: `your settings in ${placement}`,
  body: { placement, settings },
  text: "The rest keep the saved ones. Your changes are not saved by this.",
});
