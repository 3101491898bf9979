// transformers, accelerate, PEFT and tokenizers.
import type { Signature } from "./signature.ts";

export const HUGGING_FACE: readonly Signature[] = [
  {
    id: "unknown-arguments",
    category: "config",
    pattern:
      /not used by the HfArgumentParser|ValueError: remaining_argv: |: error: (unrecognized arguments|the following arguments are required|argument |ambiguous option)|Error: No such option/,
    sample: "train.py: error: unrecognized arguments: --local-rank=0",
    meaning: "the script does not accept its arguments",
    fix: "correct the command; if it is --local-rank, read LOCAL_RANK from the environment instead",
    isPermanent: true,
  },
  {
    id: "model-path",
    category: "config",
    pattern:
      /Repo id must (be in the form|use alphanumeric)|Incorrect path_or_model_id|Unrecognized model in|does not appear to have a file named|[Nn]o file named \S+.* found in directory|Can't load (the )?(tokenizer|configuration|model|image processor) (for|of)|Can't find 'adapter_config\.json'/,
    sample: "OSError: /models/tiny does not appear to have a file named config.json.",
    meaning: "the model's folder is missing or empty on this node, or lacks a usable file",
    fix: "check the path, that every node mounts the volume, and that the download is whole",
  },
  {
    id: "model-unknown",
    category: "config",
    pattern:
      /Transformers does not recognize this architecture|Unrecognized configuration class|Tokenizer class \w+ does not exist|trust_remote_code=True|did not match any variant of untagged enum|`rope_scaling` must be a dictionary/,
    sample:
      "ValueError: Tokenizer class TinyTokenizer does not exist or is not currently imported.",
    meaning:
      "this version of transformers does not know the model, or may not run the model's own code",
    fix: "upgrade transformers, or use the class and the trust_remote_code that the model's page gives",
    isPermanent: true,
  },
  {
    id: "device-map",
    category: "config",
    pattern:
      /can't train a model that has been loaded (with `device_map|in 8-bit)|is not supported for `?[48]-bit|cannot perform fine-tuning on purely quantized|Some modules are dispatched on the CPU or the disk/,
    sample:
      "ValueError: You can't train a model that has been loaded with `device_map='auto'` in any distributed mode.",
    meaning:
      "the model was spread over devices or quantized in a way that can't be trained like this",
    fix: "load it whole onto each worker's own device, and train a quantized model through adapters",
    isPermanent: true,
  },
  {
    id: "padding-token",
    category: "config",
    pattern: /tokenizer does not have a padding token|if no padding token is defined/,
    sample: "ValueError: Cannot handle batch sizes > 1 if no padding token is defined.",
    meaning: "the tokenizer or the model has no padding token",
    fix: "set tokenizer.pad_token and the model's pad_token_id",
    isPermanent: true,
  },
  {
    id: "chat-template",
    category: "data",
    pattern: /chat_template is not set|jinja2\.exceptions\.TemplateError/,
    sample: "jinja2.exceptions.TemplateError: roles must alternate",
    meaning: "the tokenizer has no chat template, or a conversation does not fit it",
    fix: "set a template, and check the samples' roles and their order",
    isPermanent: true,
  },
  {
    id: "media-tokens",
    category: "data",
    pattern:
      /(Image|Video|Audio) features and \w+ tokens do not match|number of (images|videos) does not match the number of|Mismatch in `(image|video|audio)` token count/i,
    sample: "ValueError: Video features and video tokens do not match: tokens: 8, features 6",
    meaning:
      "a sample's placeholders don't match its images or videos, often because truncation cut some off",
    fix: "raise the length limit or lower the resolution, and give each image one placeholder",
    isPermanent: true,
  },
  {
    id: "adapter-targets",
    category: "config",
    pattern:
      /Target modules? .* (not found in the base model|is not supported)|Please specify `target_modules`/,
    sample: "ValueError: Target modules {'qkv'} not found in the base model.",
    meaning: "the adapter's target modules don't fit this model",
    fix: 'name linear layers that the model has, or use "all-linear"',
    isPermanent: true,
  },
  {
    id: "no-loss",
    category: "config",
    pattern:
      /The model did not return a loss|No columns in the dataset match the model's forward|You have to specify (either|exactly one of) \w*input_ids/,
    sample: "ValueError: The model did not return a loss from the inputs",
    meaning: "the batch lacks the inputs or the labels that the model needs",
    fix: "name the dataset's columns after the arguments of forward, or set remove_unused_columns=False",
    isPermanent: true,
  },
  {
    id: "output-exists",
    category: "config",
    pattern: /Output directory .*already exists and is not empty/,
    sample: "ValueError: Output directory (out) already exists and is not empty.",
    meaning: "the script will not write into an output folder that has files",
    fix: "resume from it, choose another, or pass --overwrite_output_dir",
    isPermanent: true,
  },
];
