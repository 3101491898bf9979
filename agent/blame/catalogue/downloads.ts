// Hubs, object stores and trackers.
import type { Signature } from "./signature.ts";

export const DOWNLOADS: readonly Signature[] = [
  {
    id: "rate-limit",
    category: "network",
    pattern: /\b429 (Client Error|Too Many Requests)|HTTP Error 429|\(SlowDown\)/,
    sample: "HTTPError: 429 Client Error: Too Many Requests for url: https://hub.example/a",
    meaning: "a server refused too many requests, as when every rank downloads",
    fix: "download once to a shared volume and set HF_HUB_OFFLINE=1, or log in for a higher limit",
  },
  {
    id: "server-error",
    category: "network",
    pattern:
      /\b50[0234] Server Error|HTTP Error 50[0234]|Server error '50[0234]|\((InternalError|ServiceUnavailable)\)/,
    sample: "HTTPError: 503 Server Error: Service Unavailable for url: https://hub.example/a",
    meaning: "a server that the job reads from or reports to failed",
    fix: "try again later, or keep a copy of the files on a volume",
  },
  {
    id: "access-refused",
    category: "config",
    pattern:
      /GatedRepoError|access a gated repo|RepositoryNotFoundError|is not a valid model identifier|\b401 Client Error|NoCredentialsError|\((InvalidAccessKeyId|SignatureDoesNotMatch)\)/,
    sample: "OSError: You are trying to access a gated repo.",
    meaning: "the repository or bucket does not exist, or the job's credentials don't open it",
    fix: "check the name, accept the model's terms, and give the pod its token, such as HF_TOKEN",
    isPermanent: true,
  },
  {
    id: "tracker-login",
    category: "config",
    pattern: /api_key not configured|No API key configured/,
    sample: "wandb.errors.UsageError: api_key not configured (no-tty).",
    meaning: "Weights & Biases has no key, and can't ask for one",
    fix: "set WANDB_API_KEY or WANDB_MODE=offline, or turn the reporting off",
    isPermanent: true,
  },
  {
    id: "certificate",
    category: "config",
    pattern: /CERTIFICATE_VERIFY_FAILED/,
    sample: "ssl.SSLCertVerificationError: [SSL: CERTIFICATE_VERIFY_FAILED] unknown issuer",
    meaning: "a server's certificate is not trusted, as behind a proxy that inspects traffic",
    fix: "put the proxy's certificate into REQUESTS_CA_BUNDLE and SSL_CERT_FILE",
    isPermanent: true,
  },
  {
    id: "no-internet",
    category: "network",
    pattern: /couldn't connect to 'https?:|LocalEntryNotFoundError|Couldn't reach .* on the Hub/,
    also: /\[Errno 101\]|OfflineModeIsEnabled|outgoing traffic has been disabled/,
    sample:
      "OSError: [Errno 101] Network is unreachable\nOSError: We couldn't connect to 'https://hub.example'",
    meaning: "the files are not in the cache, and this pod has no way to the Hub",
    fix: "download them to a volume and give its path, or set HF_ENDPOINT or HTTPS_PROXY",
    isPermanent: true,
  },
  {
    id: "hub-unreachable",
    category: "network",
    pattern: /couldn't connect to 'https?:|LocalEntryNotFoundError|Couldn't reach .* on the Hub/,
    sample: "OSError: We couldn't connect to 'https://hub.example'",
    meaning: "the files are not in the cache, and the Hub did not answer",
    fix: "check the pod's way out, or download them to a volume and give its path",
  },
  {
    id: "download-failed",
    category: "network",
    pattern:
      /Max retries exceeded with url|ChunkedEncodingError|IncompleteRead|Read(Timeout|TimeoutError)\b|Read timed out|(Connect|FS)Timeout|EndpointConnectionError|ConnectionClosedError|RemoteDisconnected|ServerDisconnectedError|RemoteProtocolError|urlopen error|Consistency check failed|wandb.*CommError/,
    sample: "fsspec.exceptions.FSTimeoutError",
    meaning: "a connection to a server outside the job failed or timed out",
    fix: "check the pod's way out; retry such requests in the script, or keep the files on a volume",
  },
  {
    id: "name-lookup",
    category: "network",
    pattern: /Name or service not known|Temporary failure in name resolution/,
    sample: "socket.gaierror: [Errno -2] Name or service not known",
    meaning: "a host name could not be resolved",
    fix: "check the name, and the pod's DNS",
    isGeneral: true,
  },
];
