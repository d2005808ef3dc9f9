// Segment's Node client sends a visit through a connection that loses the first reply, and so sends it twice.
// Usage: node segment.mjs URL ADMIN_KEY
import assert from "node:assert/strict";
import { Analytics } from "@segment/analytics-node";

const [host, writeKey] = process.argv.slice(2);
const replies = [];

async function losingTheFirstReply(url, request) {
  const reply = await fetch(url, request);
  replies.push(await reply.clone().json());
  if (replies.length === 1) throw new Error("The reply was lost.");
  return reply;
}

const tracker = new Analytics({ writeKey, host, httpClient: losingTheFirstReply, flushAt: 4 });
tracker.on("error", (error) => assert.fail(String(error.reason)));
const shown = { products: [{ product_id: "r1" }, { product_id: "r2" }] };
const order = { order_id: "o1", products: [{ product_id: "r2", price: 2.5, quantity: 2 }] };
tracker.track({ anonymousId: "node-guest", event: "Product List Viewed", properties: shown });
tracker.track({ anonymousId: "node-guest", event: "Product Viewed", properties: { sku: "😀".slice(0, 1) } });
tracker.identify({ userId: "node-user", anonymousId: "node-guest" });
tracker.track({ userId: "node-user", event: "Order Completed", properties: order });
await tracker.closeAndFlush({ timeout: 60_000 });

assert.deepEqual(replies, [3, 0].map((accepted) => ({ success: true, used: 3, ignored: 0, invalid: 1, accepted })));
const stored = await fetch(`${host}/users/node-user/events`, { headers: { "X-API-Key": writeKey } });
const events = (await stored.json()).events.map((event) => [event.item_id, event.slot, event.value]);
assert.deepEqual(events, [["r2", null, 5], ["r2", 2, null], ["r1", 1, null]]);
