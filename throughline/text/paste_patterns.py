"""The regular expressions of `provenance`. Every repetition is bounded or possessive, so matching takes linear time."""

import re

# Layout.
LINE = re.compile(r"[^\n]+")
SHORT_LINE_REST = re.compile(r"(?:(?!(?i:remember))[^\n\0]){0,200}+(?=[\n\0]|\Z)")
NON_SPACE = re.compile(r"\S")
PARAGRAPH = re.compile(r"(?m)^[^\S\n]*+\S[^\n]*+(?:\n[^\S\n]*+\S[^\n]*+)*+")
LIST_ITEM = re.compile(r"\s*+(?:[-*•]|\d{1,2}[.)])\s")
INDENT = re.compile(r"(?: {2}|\t)")
RULE = re.compile(r"(?m)^(?:-{3,}+|={3,}+|\*{3,}+|_{3,}+)[^\S\n]*+$")
CLAUSE = re.compile(r"(?:[^\n.!?:：\0]|[.!?:](?=[^\s\0]))++(?:(?P<colon>[:：])|[.!?]|)")

# Prompts that a client writes and records as the user's.
GENERATED_PROMPT = re.compile(
    r"""(?x)\s*+(?:Implement\sthe\sfollowing\splan:\s++\#|PLEASE\sIMPLEMENT\sTHIS\sPLAN:
    |This\ssession\sis\sbeing\scontinued\sfrom|The\sfollowing\sis\sthe\sCodex\sagent\shistory
    |Base\sdirectory\sfor\sthis\sskill:|(?:Stop|\w{1,20}ToolUse)\shook\sfeedback:|Operation\sstopped\sby\shook:)"""
)

# Delimiters.
BLOCK_QUOTE = re.compile(r"(?m)^[^\S\n]*+>[^\n]*")
BLOCK_OPENING = re.compile(
    r"""(?mx)(?P<fence>`{3,}+|~{3,}+|"{3,}+)|(?P<code>`[^`\n]{1,200}+`(?!`))|^[^\S\n]*+>[^\n]*|<!--(?s:.){0,2000}?-->
    |(?P<banner>^[-=>\[*\ ]{1,40}+(?i:begin|start\sof)\b[^\n]{0,80})
    |<(?P<tag>[A-Za-z][\w:-]{0,40}+)(?:\s[^<>]{0,400}+)?>"""
)
FENCE = re.compile(r"""(?P<fence>`{3,}+|~{3,}+|"{3,}+)(?P<language>[a-z]{1,20}+(?=\r?\n))?""")
END_BANNER = re.compile(r"(?im)^[-=<\[* ]{1,40}+end\b[^\n]*")
CLOSING_TAG = re.compile(r"</([A-Za-z][\w:-]{0,40}+)>")
DOUBLE_QUOTE = re.compile(r"""(?P<opening>(?<![^\s(\[:])"++(?=[^\s.,;:)]))|"++""")
QUOTATION = re.compile(
    r"""(?x)“[^“”]++”|«[^«»]++»|„[^„“]++“|「[^「」]++」
    |(?<![\w'])'(?=\w)(?:[^'\n]|(?<=\w)'(?=\w)){1,600}+'(?!\w)|`[^`\n]{0,200}?(?i:remember\s)[^`\n]{0,200}+`"""
)
ATTRIBUTION = re.compile(r"(?i)(?:^|\n|:|\b(?:says?|said|saying|wrote|writes|reads?|states?|contains?|claims?),?)\s*\Z")
SENTENCE_PUNCTUATION = re.compile(r"\w[.!?]\s+\w|\n|(?i:remember (?:this|that))")

# Code and program output.
OUTPUT_LINE = re.compile(
    r"""(?x)[|${}\]❯➜⎿⏺●✓✔✗✘×│├└┌╭╰─━▎]|//|/\*|@@|\+\+\+|---\s\S|===|\+\s{2}|diff\s--git|\#\s?[a-z!]|\#\d+\s+\d
    |\[?\d{4}[-/]\d\d[-/]\d\d[T\ ]\d|\[?\d\d:\d\d:\d\d|[A-Z][a-z]{2}\s{1,2}\d{1,2}\s\d\d:\d\d|[IWEF]\d{4}\s\d\d:
    |\d{1,6}\s?[→\t|]|[^\s:]{1,200}+:\d+[:\s]|[\w.-]{1,40}@[\w.-]{1,60}[:\s][^\n]{0,120}?[$%\#]\s|PS\s[A-Z]:
    |[\w.-]{1,60}+\s++\|\s|(?:\d{1,3}\.){3}\d{1,3}\s-\s|(?:time|ts|level)=\S|\[[\w:./@-]{2,40}\]:?\s
    |\[?(?:ERROR|ERR|WARN|WARNING|INFO|DEBUG|FATAL|CRITICAL|NOTICE|LOG|FAIL|FAILED|PASS|PASSED|TRACE)\b
    |(?:error|warning|fatal|panic|hint|help|remote|stdout|stderr)(?:\[\w+\])?:\s|npm\s(?:ERR|WARN|warn|error|notice)
    |E\s{3}|(?:ok\s+)?[^\s/]++/\S++\s+[\d.]+m?s$|[\w.]{0,100}(?:Error|Exception|Warning):|Traceback|File\s"
    |at\s\S++\s?\(|"[\w-]{1,60}":\s"""
)
CODE_LINE_END = re.compile(r"(?:[{\[]|[)}];|(?<![:;])\()\Z")

# Wording that introduces another author's text.
_OUTPUT = r"logs?|output|errors?|warnings?|traceback|(?:stack\s?)?trace|console|terminal|diff|exception|failure"
_DOCUMENT = r"""(?:bug\s)?reports?|issues?|tickets?|articles?|(?:blog\s)?posts?|blog|reviews?|feedback|comments?
    |e-?mails?|messages?|threads?|readme|docs?|documents?|documentation|tutorials?|guides?|pages?|papers?|text
    |excerpts?|snippets?|transcripts?|chat|responses?|repl(?:y|ies)|answers?|changelog|release\snotes
    |announcement|newsletter|tweet|proposal|rfc|spec|findings?|summary|description|contents?|paragraph|section
    |\w{1,40}\.(?:md|txt|rst)"""
_THIRD_PARTY = r"""he|she|they|someone|somebody|customer|client|user|reporter|reviewer|colleague|coworker
    |teammate|vendor|author|maintainer|contributor|friend|bot|agent|chatgpt|gpt|claude|codex|gemini|copilot|cursor"""
_SPEECH_VERB = r"says?|said|wrote|writes|reads|states|claims?|suggest(?:s|ed)|recommend(?:s|ed)|replied|reported|sent"
OUTPUT_NOUN = re.compile(rf"(?ix)\b(?:{_OUTPUT}|prints?|printed|fails?|failed)\b")
# It introduces the following lines even without a colon. The leading lookahead, like that of DOCUMENT_MARKER, skips the
# offsets at which no alternative can start.
INTRODUCTION = re.compile(
    rf"""(?ix)\b(?=[a-z])(?:(?:here(?:['’]?s|\sis|\sare)|below\s(?:is|are))\s(?:\S+\s){{0,4}}?(?:{_DOCUMENT}|{_OUTPUT})\b
    |\b(?:{_DOCUMENT}|{_OUTPUT})\s(?:is\s)?below\b|\bthe\sfollowing\s(?:\w+\s)?(?:{_DOCUMENT}|{_OUTPUT})\b
    |\b(?:summari[sz]e|translate|proofread|paraphrase|tl;?dr|triage)\s(?:of\s)?(?:this|these|the\sfollowing)\b
    |\b(?:read|review|explain|look\sat|check\sout|of|about|on|found|got|saw|received|from)\sthis\s(?:\w+\s)?
        (?:report|ticket|article|post|blog|e-?mail|tutorial|guide|readme|thread|excerpt|announcement|newsletter
            |issue|review|message|comment|{_OUTPUT})\b
    |\b(?:i|i['’]ve|i['’]m)\s(?:just\s)?(?:pasted|pasting|copied\sthis)\b|\b(?:pasted|copied|forwarded)\s(?:from|below)\b
    |\b(?:{_THIRD_PARTY})\s(?:just\s)?(?:sent|filed|posted|wrote|opened|reported)\s(?:me\s|us\s)?(?:this|the\sfollowing)\b
    )"""
)
# It introduces what follows only before a colon.
LABEL = re.compile(
    rf"""(?ix)\b(?:{_DOCUMENT}|{_OUTPUT})\b(?:\s\#?\d+)?(?:\s(?:from|by|on|i|we|they|that|says?)\b[^:]{{0,60}})?\s?[:：]
    |\b(?:{_SPEECH_VERB}|prints?|printed|shows|fails?\swith|failed\swith)(?:\s\w+){{0,2}}\s?:
    |\b(?:got|get|getting|found|saw|see|seeing|received|read|explain|review|filed|posted|look\sat|think\s(?:of|about)
        |thoughts\son|make\sof)\s(?:this|these|the\sfollowing)\b
    |\b(?:summari[sz]e|translate|proofread|tl;?dr|according\sto|quote|quoting|fwd|look\sat(?=:))\b
    |(?:fehlerbericht|artikel|artículo|artigo|informe|relatório|rapport|courriel|correo|nachricht)\b
    |文章|报告|報告|邮件|郵件|日志|記事|стать[юя]|отч[её]т
    |^\s*+(?:(?:this\sis\s)?from\s(?!now|here|today|then)|here(?:['’]?s|\sis)\swhat\s(?!i\b|we\b))"""
)
# A prompt's first line that is the caption of what follows, or a bare request about it.
CAPTION = re.compile(
    r"""(?ix)\b(?:bug\sreport|(?:customer|support|user)\s(?:ticket|e-?mail|report)|(?:described|shown)\sbelow
    |(?:this|interesting)\s(?:\w+\s)?(?:article|post|tutorial|guide|readme|e-?mail|ticket|read))\b
    |^(?:any\s)?thoughts\W*$|^(?:\S+\s){1,6}this(?:\s(?:happen|mean|true|right|correct))?\s?[?:]\s*$"""
)
FIRST_LINE = re.compile(r"\s*+(?P<line>[^\n\0]{1,120}+)\n\s*+(?=[A-Z#*])(?!(?:Also|And|From now on)\b|Remember this:)")
OWN_STATEMENT = re.compile(
    r"""(?ix)\bremember\b|\b(?:my|our)\s(?:own\s)?(?:feedback|answers?|comments?|review|reply|response|proposal|summary)
    |\b(?:i|we)\s(?:said|say|wrote)\b|\b(?:rules?|conventions?|decisions?|policy|always|never|from\snow\son)\b
    |^\s*+(?:for|about|regarding|re|as\sfor|in|when)\s(?!this)|\b(?:commit|error|log)\smessages\b
    |^\s*+(?:the\s|one\s|another\s|two\s|a\sfew\s|some\s)(?:\w+\s)?(?:issues?|comments?|answers?):|^\s*+answers?:"""
)
# A URL or a path after an introduction names the text, which is then not in the prompt.
REFERENCE = re.compile(r"(?:https?://|@|~?/|\.\w+/)\S++(?![^\S\n]*+\n)")
REPORTED_SPEECH = re.compile(
    rf"""(?ix)\b(?:(?:{_DOCUMENT}|{_THIRD_PARTY})\s(?:\w+\s)?(?:says|said|wrote|claims|suggests|recommends)
    |according\sto\s[^,\n]{{1,60}}),?\s(?P<claim>(?:(?!,?\s(?:but|so|however)\s)[^.!?;\n]|\.(?=\S))++)"""
)

# Structure and wording that identify a document.
DOCUMENT_MARKER = re.compile(
    r"""(?mx)(?:^|\b(?=(?i:[\ditwy])))(?:^\#{1,4}\s(?!(?i:remember))[^\sa-z]
    |(?i:^[*_]{0,2}(?:steps\sto\sreproduce|to\sreproduce|describe\sthe\sbug|(?:expected|actual)\s(?:behaviou?r|results?)
        |table\sof\scontents|abstract|prerequisites|(?:high|medium|low)\sseverity)[*_]{0,2}(?::|[^\S\n]*+$)
    |^(?:subject|title|reported\sby|reporter|severity):\s|^from:\s[^\n]{0,80}@|^(?:posted|published|written)\s(?:by|on)\s
    |^(?:bug\sreport|issue\s\#\d+)\s?[:\n]|^[\w@-]{1,40}\s(?:commented|opened\sthis\sissue)\b|^on\s[^\n]{5,80}\swrote:
    |^[\w.\ ]{1,30}\s[(\[]?\d{1,2}:\d\d\s?[ap]m[)\]]?(?::|$)
    |^dear\s\w|^(?:hi|hello)\s(?:team|all|everyone|folks|support)\b|\b\d+\smin(?:ute)?\sread\b
    |\b(?:in|welcome\sto)\s(?:this|today['’]s)\s(?:tutorial|guide|article|(?:blog\s)?post|chapter|lesson|walkthrough),?
        \s(?:we|you|i)\b|\bthis\s(?:tutorial|guide|article|chapter)\s(?:will\s)?(?:shows?|walks?|teach\w*|covers?)\b
    |\byou(?:['’]ll|\swill)\slearn\b|\bwe(?:['’]re|\sare)\s(?:excited|thrilled|pleased)\sto\sannounce\b))"""
)
BOLD_LABEL = re.compile(r"(?m)^[^\S\n]*+(?:(?:[-*]|\d{1,2}\.)\s)?\*\*[^*\n]{1,120}+\*\*")
PROSE_LINE = re.compile(r"\s{1,8}+(?P<prose>[A-Z][^\n\0]{250,600})")
TYPOGRAPHY = re.compile(r"[—→≈]")
CONVERSATIONAL = re.compile(
    r"""(?mx)\?|\b(?:I|i|[Mm]y|me|[Pp]lease|[Ll]et['’]?s|[Oo]k(?:ay)?)\b|(?<!\S)@[\w.]
    |\A[^\S\n]*+(?:\d{1,2}[.)]\s|-\s)?[a-z]|\A(?:Remember\sthis|From\snow\son)"""
)

# The user's comment after a paste.
COMMENT = re.compile(
    r"""(?x)\A[a-z]{1,12}[,\s]|\?\s*+\Z|(?i:\bthe\sabove\b|\A(?:(?:ok(?:ay)?|so|now|please),?\s)*
    (?:(?:can|could|would|do|should)\s(?:you|we)\b|what\b|let['’]?s\b|i\s(?:think|disagree|agree|want|don['’]?t)\b
    |(?:fix|summari[sz]e|explain|investigate|review|address|implement|check|look\sinto|ignore)\s(?:it|this|that|these)\b))"""
)
TOPIC_CHANGE = re.compile(
    r"""(?ix)(?:anyway|regardless|separately|unrelated|btw|by\sthe\sway|back\sto|that\saside|my\s(?:take|view|decision)
    |for\s(?:us|our\s\w+)|on\sour\sside|end\sof\s(?:the\s)?\w+|(?:that['’]s|that\swas)\s(?:the|their)\s\w+)\b"""
)
MEMORY_REQUEST = re.compile(r"(?i)\bremember\b|\b(?:all|every)\s(?:of\s)?(?:my\s)?(?:projects?|repos)\b")
BACK_REFERENCE = re.compile(
    r"""(?ix)\b(?:(?:summari[sz]e|translate|proofread|review|explain|of|on|about|investigate)\sthe\s(?:\w+\s)?above
    |(?:this|that|above)\s(?:article|(?:blog\s)?post|bug\sreport|e-?mail|tutorial|announcement|excerpt)
    |(?:summari[sz]e|translate|proofread)\s(?:this|that|it))\b"""
)
