// The generated types accept what the API takes, and refuse what it does not.
import type { components, paths } from "./causpref";

type Schemas = components["schemas"];
type Query = paths["/recommend"]["post"]["requestBody"]["content"]["application/json"];
type Reply = paths["/recommend"]["post"]["responses"][200]["content"]["application/json"];
type Job = paths["/jobs"]["post"]["responses"][202]["content"]["application/json"];

export const query: Query = {
  features: { age: 31, tags: ["a"], phone: null },
  history: ["r1", { item_id: 2, event: "view" }],
  filter: [{ price: { lte: 80 } }],
  boost: [{ filter: { cuisine: { in: ["sushi"] } }, by: 0.5 }],
};
// @ts-expect-error: there is no such operator
export const wrong: Query = { filter: { price: { under: 80 } } };

export const placement: Schemas["PlacementSettings"] = {
  defaults: { recipe: "discover", max_per: { brand: 2 } },
  rules: [{ from: "2027-03-01", pin: [{ item_id: "r7", rank: 1 }] }],
};

export const feedback = ({ items, recommendation_id }: Reply): Schemas["Feedback"] => ({
  events: [{ user_id: "ann", item_id: items[0].item_id, recommendation_id }],
});
export const isDone = (job: Job): boolean => job.status === "succeeded";
// @ts-expect-error: there is no such verdict
export const hasWon = (experiment: Schemas["Experiment"]): boolean => experiment.verdict === "won";
