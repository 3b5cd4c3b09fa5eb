"""What Fumehood tells a language server that it can do, and what it may ask of one."""

from enum import Enum

from lsprotocol import types
from pygls.protocol import default_converter

from orchestrator.agent.peer import Json


class Feature(Enum):
    """Each is a request, and the capability by which a server offers it."""

    SYMBOLS = types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, "document_symbol_provider"
    WORKSPACE_SYMBOLS = types.WORKSPACE_SYMBOL, "workspace_symbol_provider"
    DEFINITIONS = types.TEXT_DOCUMENT_DEFINITION, "definition_provider"
    TYPE_DEFINITIONS = types.TEXT_DOCUMENT_TYPE_DEFINITION, "type_definition_provider"
    IMPLEMENTATIONS = types.TEXT_DOCUMENT_IMPLEMENTATION, "implementation_provider"
    REFERENCES = types.TEXT_DOCUMENT_REFERENCES, "references_provider"
    HOVER = types.TEXT_DOCUMENT_HOVER, "hover_provider"
    SIGNATURES = types.TEXT_DOCUMENT_SIGNATURE_HELP, "signature_help_provider"
    COMPLETIONS = types.TEXT_DOCUMENT_COMPLETION, "completion_provider"
    RENAMING = types.TEXT_DOCUMENT_RENAME, "rename_provider"
    FORMATTING = types.TEXT_DOCUMENT_FORMATTING, "document_formatting_provider"
    CODE_ACTIONS = types.TEXT_DOCUMENT_CODE_ACTION, "code_action_provider"
    DIAGNOSTICS = types.TEXT_DOCUMENT_DIAGNOSTIC, "diagnostic_provider"

    def __init__(self, method: str, capability: str) -> None:
        self.method, self.capability = method, capability


# Their answers stay plain JSON, for `queries.locate`: lsprotocol would build five objects for each of many locations.
LOCATING = {
    each.method
    for each in (Feature.DEFINITIONS, Feature.TYPE_DEFINITIONS, Feature.IMPLEMENTATIONS, Feature.REFERENCES)
}

_MARKUP = ["markdown", "plaintext"]

# Positions are in UTF-16, the one encoding that every server has.
_CLIENT: Json = {
    "window": {"workDoneProgress": True},
    "workspace": {
        "applyEdit": True,
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True, "relativePatternSupport": True},
        "workspaceEdit": {"documentChanges": True, "resourceOperations": ["create", "rename", "delete"]},
        "symbol": {"symbolKind": {"valueSet": list(types.SymbolKind)}},
    },
    "textDocument": {
        "diagnostic": {"dynamicRegistration": True},
        "publishDiagnostics": {"versionSupport": True, "dataSupport": True},
        "documentSymbol": {
            "hierarchicalDocumentSymbolSupport": True,
            "symbolKind": {"valueSet": list(types.SymbolKind)},
        },
        "hover": {"contentFormat": _MARKUP},
        "signatureHelp": {"signatureInformation": {"activeParameterSupport": True}},
        "completion": {"completionItemKind": {"valueSet": list(types.CompletionItemKind)}},
        "codeAction": {
            "codeActionLiteralSupport": {"codeActionKind": {"valueSet": list(types.CodeActionKind)}},
            "dataSupport": True,
            "resolveSupport": {"properties": ["edit"]},
        },
    },
}

CONVERTER = default_converter()  # type: ignore[no-untyped-call]
CLIENT = CONVERTER.structure(_CLIENT, types.ClientCapabilities)
