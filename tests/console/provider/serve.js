// node serve.js PORT CHAIN.pem REDIRECT_URI. Its login page takes any password; the login names the groups.
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import Provider from "oidc-provider";

const [port, chain, redirect] = process.argv.slice(2);
const provider = new Provider(`https://localhost:${port}`, {
  clients: [{ client_id: "rifl", client_secret: "the test's secret", redirect_uris: [redirect] }],
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, id) => ({
    accountId: id,
    claims: () => ({ sub: id, email: `${id}@example.org`, email_verified: true, groups: id.split("+") }),
  }),
});
// Its pages would fetch a font from the internet.
provider.use(async (context, next) => {
  await next();
  context.set("content-security-policy", "default-src 'none'");
});
const pem = readFileSync(chain);
createServer({ key: pem, cert: pem }, provider.callback()).listen(port, "127.0.0.1", () => console.log("ready"));
