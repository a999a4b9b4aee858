"""What was sent to a running agent."""

from sayso_client.encoding import Json


class Guidance(str):
    """The text, with who sent it. `message` is the text for a model, labelled as a person's or a token's."""

    by: str
    is_from_token: bool
    message: str

    @classmethod
    def of(cls, sent: Json) -> "Guidance":
        guidance = cls(sent["text"])
        guidance.by, guidance.is_from_token, guidance.message = (
            sent["by"],
            sent["is_from_token"],
            sent["message"],
        )
        return guidance
