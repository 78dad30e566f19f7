// Reads a list of requests on standard input, and prints whether each provider's library finds each genuine.
import { readFileSync } from "node:fs";
import querystring from "node:querystring";

import hubspot from "@hubspot/api-client";
import { Paddle } from "@paddle/paddle-node-sdk";
import sendgrid from "@sendgrid/eventwebhook";
import "@shopify/shopify-api/adapters/web-api";
import { ApiVersion, LogSeverity, shopifyApi } from "@shopify/shopify-api";
import slack from "@slack/bolt";
import twilio from "twilio";

const providers = {
  slack: ({ secret, headers, body }) => slack.isValidSlackRequest({ signingSecret: secret, headers, body }),

  async shopify({ secret, url, headers, body }) {
    const api = shopifyApi({
      apiKey: "key",
      apiSecretKey: secret,
      hostName: "example.com",
      apiVersion: ApiVersion.July25,
      isEmbeddedApp: false,
      logger: { level: LogSeverity.Error },
    });
    const rawRequest = new Request(url, { method: "POST", headers });
    return (await api.webhooks.validate({ rawBody: body, rawRequest })).valid;
  },

  paddle({ secret, headers, body }) {
    return new Paddle("key").webhooks.isSignatureValid(body, secret, headers["paddle-signature"]);
  },

  hubspot: ({ secret, url, headers, body }) =>
    hubspot.Signature.isValid({
      signatureVersion: "v3",
      clientSecret: secret,
      url,
      requestBody: body,
      signature: headers["x-hubspot-signature-v3"],
      timestamp: Number(headers["x-hubspot-request-timestamp"]),
    }),

  twilio({ secret, url, headers, body }) {
    const signature = headers["x-twilio-signature"];
    return url.includes("bodySHA256")
      ? twilio.validateRequestWithBody(secret, signature, url, body)
      : twilio.validateRequest(secret, signature, url, querystring.parse(body));
  },

  sendgrid({ secret, headers, body }) {
    const webhook = new sendgrid.EventWebhook();
    const header = (name) => headers[`x-twilio-email-event-webhook-${name}`];
    return webhook.verifySignature(webhook.convertPublicKeyToECDSA(secret), body, header("signature"), header("timestamp"));
  },
};

// Paddle's library allows five seconds, which loading these libraries can take.
const { now, requests } = JSON.parse(readFileSync(0, "utf8"));
globalThis.Date = class extends Date {
  constructor(...given) {
    super(...(given.length ? given : [now]));
  }
};

console.log(JSON.stringify(await Promise.all(requests.map((request) => providers[request.provider](request)))));
