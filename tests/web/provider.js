// A real OpenID provider on loopback. Anyone may sign in, and the part of their login before the @ is their group.
// usage: node provider.js PORT CONSOLE_URL CLIENT_SECRET

import Provider from "oidc-provider";

const [port, consoleUrl, secret] = process.argv.slice(2);

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "counterfoil", client_secret: secret, redirect_uris: [`${consoleUrl}/login/callback`] }],
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  cookies: { keys: [secret] },
  pkce: { required: () => true },
  findAccount: (_context, login) => ({
    accountId: login,
    claims: () => ({ sub: login, email: login, email_verified: true, groups: ["everyone", login.split("@")[0]] }),
  }),
});

provider.listen(Number(port), "127.0.0.1", () => console.error("listening"));
