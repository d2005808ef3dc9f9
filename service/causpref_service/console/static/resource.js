import { useEffect, useState } from "./ui.js";

/**
 * What `load(signal)` gives, asked for again whenever `inputs` change and `every` so many milliseconds
 * (a number, or a function of the data). The last data stays while the next loads, and a late answer to
 * an earlier question is dropped.
 */
export function useResource(load, inputs, { every, delay = 0 } = {}) {
  const [turn, setTurn] = useState(0);
  const [state, setState] = useState({});
  const question = JSON.stringify([inputs, turn]);

  useEffect(() => {
    const abandon = new AbortController();
    let timer = setTimeout(ask, state.question ? delay : 0);

    async function ask() {
      const answer = await load(abandon.signal).then(
        (data) => ({ data, error: null }),
        (error) => ({ error }),
      );
      if (abandon.signal.aborted) return;
      setState((before) => ({ ...before, ...answer, question }));
      if (every && !answer.error?.wantsKey) repeat(typeof every === "function" ? every(answer.data) : every);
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
  return { data: state.data, error: state.error, busy: state.question !== question, reload };
}

/** `act(change)` runs a change to the server, one at a time, and keeps its failure to show. */
export function useAction(after) {
  const [state, setState] = useState({ busy: false, error: null });
  async function act(change) {
    if (state.busy) return;
    setState({ busy: true, error: null });
    const error = await change().then(
      () => null,
      (failure) => failure,
    );
    setState({ busy: false, error });
    after();
  }
  return { ...state, act };
}
