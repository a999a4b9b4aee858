from runs.hosted.tool_calls import settle_checkpoint

__all__ = ["settle_checkpoint"]
