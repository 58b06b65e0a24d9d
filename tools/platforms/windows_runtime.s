# What Rust needs of the static part of Microsoft's C runtime. It is for tests only: wheels link the real one.
.intel_syntax noprefix
.globl _DllMainCRTStartup, __chkstk, _fltused, _tls_index, _tls_used, "??_7type_info@@6B@"

.text
_DllMainCRTStartup:
    mov eax, 1
    ret

# Touches each page of a new stack frame of rax bytes, from the top, and keeps all registers.
__chkstk:
    push rcx
    push rax
    lea rcx, [rsp + 24]
next_page:
    cmp rax, 4096
    jb last_page
    sub rcx, 4096
    sub rax, 4096
    test [rcx], rcx
    jmp next_page
last_page:
    sub rcx, rax
    test [rcx], rcx
    pop rax
    pop rcx
    ret

.data
.p2align 3
"??_7type_info@@6B@": .quad 0
_fltused: .long 0
_tls_index: .long 0

# The linker sorts these sections by name, so they enclose the thread-local values and their callbacks.
.section .tls, "dw"
tls_start: .byte 0
.section .tls$ZZZ, "dw"
tls_end: .byte 0
.section .CRT$XLA, "dr"
.p2align 3
callbacks: .quad 0
.section .CRT$XLZ, "dr"
.p2align 3
.quad 0

.section .rdata, "dr"
.p2align 3
_tls_used: .quad tls_start, tls_end, _tls_index, callbacks + 8, 0
