import { keyTurn } from "./api.js";
import { useEffect, useRef, useState } from "./ui.js";

const RETRY_MS = 5000;

/**
 * What `load(signal)` gives, asked for again whenever `inputs` change and `every` so many milliseconds
 * (a number, or a function of the data). The last data stays while the next loads, and a late answer to
 * an earlier question is dropped. A failure that may pass is tried again. With `dropStale`, a failure
 * also drops the data, unless that answers the same inputs.
 */
export function useResource(load, inputs, { every, delay = 0, dropStale = false } = {}) {
  const [turn, setTurn] = useState(0);
  const [state, setState] = useState({});
  const subject = JSON.stringify(inputs);
  const question = JSON.stringify([inputs, turn, keyTurn()]);

  useEffect(() => {
    const abandon = new AbortController();
    let timer = setTimeout(ask, state.question ? delay : 0);

    async function ask() {
      const answer = await load(abandon.signal).then(
        (data) => ({ data, subject, error: null }),
        (error) => ({ error }),
      );
      if (abandon.signal.aborted) return;
      setState((before) => ({ ...(dropStale && before.subject !== subject ? {} : before), ...answer, question }));
      if (every && !answer.error?.wantsKey) repeat(typeof every === "function" ? every(answer.data) : every);
      else if (answer.error?.passing) repeat(RETRY_MS);
    }

    function repeat(wait) {
      timer = setTimeout(() => (document.hidden ? repeat(wait) : ask()), wait);
    }

    return () => {
      abandon.abort();
      clearTimeout(timer);
    };
  }, [question]);

  const reload = () => setTurn((before) => before + 1);
  /** For data that a write has just made known. A read that began before the write is abandoned. */
  function replace(data) {
    setState((before) => ({ ...before, data }));
    reload();
  }
  return { data: state.data, error: state.error, busy: state.question !== question, reload, replace };
}

/**
 * `act(change)` runs a change to the server, one at a time, and then reloads `resource`. A failure is kept to
 * show until it is dismissed, or until `situation`, in which it happened, is over.
 */
export function useAction(resource, situation) {
  const [state, setState] = useState({ busy: false, error: null });
  const running = useRef(false);
  const failedIn = useRef(null);
  const dismiss = () => setState((before) => ({ ...before, error: null }));
  const now = JSON.stringify([situation, Boolean(resource.error)]);
  useEffect(() => {
    if (!state.error || resource.busy) return;
    failedIn.current ??= now;
    if (failedIn.current !== now) dismiss();
  }, [now, resource.busy, state.error]);

  async function act(change) {
    if (running.current) return;
    running.current = true;
    setState({ busy: true, error: null });
    const error = await change().then(
      () => null,
      (failure) => failure,
    );
    running.current = false;
    failedIn.current = null;
    setState({ busy: false, error });
    resource.reload();
  }
  return { ...state, act, dismiss };
}
