"""The secrets that are known by their own shape, wherever they stand."""

import re

SHORTEST_RUN = 16  # characters with no dot or space that each of these keys and tokens has
PROVIDERS_KEY = re.compile(
    r"""(?=[sgxAhnprdSy])(?<![A-Za-z0-9])(?:
        sk-(?=[\w-]*\d)(?=[\w-]*[A-Za-z0-9]{16})[\w-]{24,}  # OpenAI, Anthropic and many others
      | [sr]k_(?:live|test)_[A-Za-z0-9]{20,}                # Stripe
      | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{40,}     # GitHub
      | glpat-[\w-]{20,}                                    # GitLab
      | xox[abeprs]-\d[\w-]{18,}                            # Slack
      | A[KS]IA[A-Z0-9]{16}\b                               # Amazon
      | AIza[\w-]{35} | ya29\.[\w-]{30,}                    # Google
      | (?:hf|npm|gsk|dop_v1)_[A-Za-z0-9]{30,}              # Hugging Face, npm, Groq, DigitalOcean
      | xai-[A-Za-z0-9]{40,} | pypi-AgE[\w-]{40,}           # xAI, PyPI
      | SG\.[\w-]{22}\.[\w-]{43}                            # SendGrid
    )""",
    re.VERBOSE | re.ASCII,
)
WEB_TOKEN = re.compile(r"eyJ(?<![A-Za-z0-9]eyJ)[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}", re.ASCII)
_EXAMPLE = re.compile(r"(?i)example|(.)\1{11}")
PRIVATE_KEY = re.compile(r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:(?!-----END).){40,15000}", re.S)
BASE64_LINE = re.compile(
    r"(?<![\w\\+/])(?=[a-z0-9+/]*[A-Z])[A-Za-z0-9+/]{40,}=*|(?<=\\n)[A-Za-z0-9+/]{40,}=*|[A-Za-z0-9+/]{8,}=+(?![\w=])"
    r"|(?<![\w\\+/])(?=[a-z0-9+/]*[A-Z])[A-Za-z0-9+/]{8,}(?=(?:\r?\n|\\n)[-+\d \t]*\Z)"  # a last line with no padding
)


def is_an_example(key: str) -> bool:
    """Return whether a key is made up, as providers' documents show by the word EXAMPLE or a run of one character."""
    return bool(_EXAMPLE.search(key))
