project:
  type: website

format:
  html:
    theme:
      light: [cosmo, theme/styles.scss]
      dark: [cosmo, theme/styles.scss, theme/dark.scss]
    respect-user-color-scheme: true
    filters: [theme/cells.lua]
    include-after-body: theme/search.html
    html-math-method: mathml
    toc: true
    code-copy: hover
    format-links: false
    grid:
      body-width: 1050px # the code is 120 columns wide
      sidebar-width: 260px
      margin-width: 190px

website:
  page-navigation: true
  navbar:
    background: primary
    search: true
  sidebar:
    style: floating
    collapse-level: 1

metadata-files: [nbdev.yml, sidebar.yml]
