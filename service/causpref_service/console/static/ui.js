// Preact with tagged templates. Whatever a template is given becomes a text node, never markup.
import { h } from "./vendor/preact.js";
import htm from "./vendor/htm.js";

export { createContext, render } from "./vendor/preact.js";
export {
  useContext,
  useEffect,
  useErrorBoundary,
  useId,
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
} from "./vendor/preact-hooks.js";
export const html = htm.bind(h);
export const classes = (...names) => names.filter(Boolean).join(" ");
