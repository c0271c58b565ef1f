// Written by `throughline setup`, and removed by `throughline uninstall`.
import { execFile } from "node:child_process"

const [program, ...prefix] = COMMAND
const events = EVENTS

const runHook = (event, payload) =>
  new Promise((resolve) => {
    const options = { timeout: TIMEOUT }
    const child = execFile(program, [...prefix, "hook", event, "--tool", "opencode"], options, (_, output) => {
      try {
        resolve(JSON.parse(output).hookSpecificOutput.additionalContext)
      } catch {
        resolve(undefined)
      }
    })
    child.stdin.on("error", () => {}).end(JSON.stringify(payload))
  })

const runHooks = async (native, payload) => {
  const texts = []
  for (const event of events[native] ?? []) texts.push(await runHook(event, { hook_event_name: native, ...payload }))
  return texts.filter(Boolean).join("\n")
}

const runToolHooks = (cwd, sessionID, tool, input, output) =>
  /^(bash|shell|edit|write|patch|apply_patch)$/.test(tool)
    ? runHooks("tool.execute.after", {
        cwd,
        session_id: sessionID,
        tool_name: tool,
        tool_input: { command: input?.command ?? input?.patchText, file_path: input?.filePath ?? input?.path },
        tool_response: output,
      })
    : ""

const joinText = (parts) => parts.flatMap((part) => (part.type === "text" && !part.synthetic ? [part.text] : [])).join("\n")

// opencode 1 calls `server`.
const server = async ({ directory }) => ({
  event: async ({ event }) => {
    await runHooks(event.type, { cwd: directory, session_id: event.properties?.sessionID })
  },
  "chat.message": async ({ sessionID }, { message, parts }) => {
    const text = await runHooks("chat.message", { cwd: directory, session_id: sessionID, prompt: joinText(parts) })
    if (text && parts.length) {
      parts.push({ id: `${parts.at(-1).id}t`, sessionID, messageID: message.id, type: "text", text, synthetic: true })
    }
  },
  "tool.execute.after": async ({ tool, sessionID, args }, result) => {
    const text = await runToolHooks(directory, sessionID, tool, args, result?.output)
    if (text) result.output += `\n${text}`
  },
})

// opencode 2 calls `setup`, once per project directory.
const setup = async (context) => {
  const cwd = context.location.directory
  const sessionIDs = new Set()
  const injectText = async (sessionID, text) => {
    if (text) await context.session.synthetic({ sessionID, text, resume: false }).catch(() => {})
  }
  await context.session.hook("prompt", async ({ sessionID, prompt }) => {
    sessionIDs.add(sessionID)
    await injectText(sessionID, await runHooks("chat.message", { cwd, session_id: sessionID, prompt: prompt.text }))
  })
  await context.tool.hook("execute.after", async ({ tool, sessionID, input, result, error }) => {
    const output = Array.isArray(result?.content) ? joinText(result.content) : (result?.content ?? error?.message)
    await injectText(sessionID, await runToolHooks(cwd, sessionID, tool, input, output))
  })
  const subscription = new AbortController()
  const forwardEvents = async () => {
    for await (const { type, data } of context.event.subscribe({ signal: subscription.signal })) {
      // The stream also has the events of other directories' sessions.
      if (sessionIDs.has(data?.sessionID)) await runHooks(type, { cwd, session_id: data.sessionID })
    }
  }
  forwardEvents().catch(() => {})
  return () => subscription.abort()
}

export default { id: "throughline", server, setup }
