// The three WebAuthn ceremonies. The broker sets each challenge, and verifies each answer.

import { call, decode, encode } from "./broker.js";

/** Where a credential's id is kept if its device cannot find it by itself. */
const remembered = "credential";

/**
 * @typedef {object} Ceremony
 * @property {string} host
 * @property {string} challenge
 * @property {string} [nonce]
 * @property {string} approver
 * @property {string} user
 * @property {string[]} [credentials]
 */

/** @type {(ids: string[] | undefined) => PublicKeyCredentialDescriptor[]} */
const descriptors = (ids) => (ids ?? []).map((id) => ({ type: "public-key", id: decode(id) }));

function checkBrowser() {
  if (!window.PublicKeyCredential) {
    throw new Error("this browser has no passkeys; if a chat app opened the page, open it in your usual browser");
  }
}

/** @param {Ceremony} ceremony */
async function answer(ceremony) {
  checkBrowser();
  const credential = await navigator.credentials.get({
    publicKey: {
      rpId: ceremony.host,
      challenge: decode(ceremony.challenge),
      allowCredentials: descriptors(ceremony.credentials),
      userVerification: "required",
      timeout: 120_000,
    },
  });
  const { rawId, response } = /** @type {PublicKeyCredential & {response: AuthenticatorAssertionResponse}} */ (credential);
  const proof = {
    credential: encode(rawId),
    authenticator_data: encode(response.authenticatorData),
    client_data: encode(response.clientDataJSON),
    signature: encode(response.signature),
  };
  return { nonce: ceremony.nonce, proof };
}

export async function signIn() {
  const ceremony = await call("signin.begin");
  const id = localStorage.getItem(remembered);
  await call("signin.finish", await answer({ ...ceremony, credentials: id ? [id] : [] }));
}

/**
 * Signs a verdict on some requests.
 * @param {{ids: string[], verdict: string, uses?: number, for?: number}} statement
 */
export async function sign(statement) {
  const ceremony = await call("sign.begin", statement);
  await call("sign.finish", { ...statement, ...(await answer(ceremony)) });
}

/**
 * Creates a passkey.
 * @param {string} link the secret of the enrollment link
 * @returns {Promise<{name: string, request?: string}>}
 */
export async function enroll(link) {
  checkBrowser();
  /** @type {Ceremony} */
  const ceremony = await call("enroll.begin", { link });
  const [es256, eddsa, rs256] = [-7, -8, -257];
  const created = await navigator.credentials.create({
    publicKey: {
      rp: { id: ceremony.host, name: "Countersign" },
      user: { id: decode(ceremony.user), name: ceremony.approver, displayName: ceremony.approver },
      challenge: decode(ceremony.challenge),
      pubKeyCredParams: [es256, eddsa, rs256].map((alg) => ({ type: "public-key", alg })),
      excludeCredentials: descriptors(ceremony.credentials),
      authenticatorSelection: { residentKey: "preferred", userVerification: "required" },
      attestation: "none",
      extensions: { credProps: true },
    },
  });
  const credential = /** @type {PublicKeyCredential & {response: AuthenticatorAttestationResponse}} */ (created);
  /** @type {(bytes: ArrayBuffer) => string} */
  const forURL = (bytes) => encode(bytes).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const { clientDataJSON, attestationObject } = credential.response;
  const enrolled = await call("enroll.finish", {
    link,
    created: {
      id: credential.id,
      rawId: forURL(credential.rawId),
      type: credential.type,
      response: { clientDataJSON: forURL(clientDataJSON), attestationObject: forURL(attestationObject) },
    },
  });
  if (credential.getClientExtensionResults().credProps?.rk === false) {
    localStorage.setItem(remembered, encode(credential.rawId));
  } else {
    localStorage.removeItem(remembered);
  }
  return enrolled;
}
