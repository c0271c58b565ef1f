// Render-blocking, to prevent a flash of the wrong theme.
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
