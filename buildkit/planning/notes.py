from dataclasses import dataclass, field


@dataclass
class Notes:
    """Why each choice was made, and what the user should not miss."""

    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def extend(self, other: "Notes") -> None:
        self.reasons += other.reasons
        self.warnings += other.warnings
