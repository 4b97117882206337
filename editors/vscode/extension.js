const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = async () => {
  const command = vscode.workspace.getConfiguration("bbstream").get("path");
  const server = { command, args: ["lsp"] };
  client = new LanguageClient("bbstream", server, { documentSelector: [{ language: "bbstream" }] });
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(
      `Can't start "${command} lsp". Run pip install 'bbstream[lsp]', and set bbstream.path.`,
    );
  }
};

exports.deactivate = () => (client?.isRunning() ? client.stop() : undefined);
