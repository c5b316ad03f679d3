"""An environment: find a safe's code from hints."""

from sparring import Env, Fault, Result, Tool

CODE = {"type": "object", "properties": {"code": {"type": "integer"}}, "required": ["code"]}


class Safe(Env):
    replayable = True  # the same calls always give the same results

    async def start(self):
        self.is_open = False
        return [Tool(name="try_code", description="Try a code on the safe.", parameters=CODE)]

    async def call(self, call):
        code, secret = call.arguments.get("code"), self.task.state["code"]
        if not isinstance(code, int):
            return Result.error(Fault.BAD_ARGUMENTS, "give 'code' as a whole number.")
        self.is_open = code == secret
        if self.is_open:
            return Result("It opens.", final=True)
        return Result("Higher." if code < secret else "Lower.")

    async def state(self):
        return {"open": self.is_open}
