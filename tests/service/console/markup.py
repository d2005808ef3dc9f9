"""Text that a careless page or shell would act on."""

TITLE = '<img src=x onerror="document.title=1"><b>Fish & chips</b>'
FEATURE = "<i>car</i>"
VALUE = "it's <u>$HOME</u>"
